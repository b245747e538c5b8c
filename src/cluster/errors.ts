import { StoreError } from "../durable/internal.js";
import { brand, UsageError } from "../internal.js";
import { ServerError } from "../stores/internal.js";
import { storable } from "../support/storable.js";

/** The server cannot be reached or has refused a command, or no worker has a run's flow. */
export class ClusterError extends StoreError {
  override name = "ClusterError";
  static {
    brand(this, "ClusterError");
    storable("ClusterError", this);
  }
}

export function asClusterError(error: unknown): unknown {
  return error instanceof ServerError ? new ClusterError(error.message) : error;
}

export function closed(): UsageError {
  return new UsageError("This connection to the cluster has been closed. Call connect() for a new one.");
}
