/** A resource that opens on first use, and again after a failure or `take`. */
export class Lazy<Value> {
  private opening: Promise<Value> | undefined;

  constructor(private readonly open: () => Promise<Value>) {}

  get(): Promise<Value> {
    const opening: Promise<Value> = (this.opening ??= this.open().catch((error: unknown) => {
      // After `take`, this may be a later opening, which would never be closed if it were forgotten.
      if (this.opening === opening) this.opening = undefined;
      throw error;
    }));
    return opening;
  }

  /** Hands the resource over to be closed, if it is open. */
  async take(): Promise<Value | undefined> {
    const { opening } = this;
    this.opening = undefined;
    return opening?.catch(() => undefined);
  }
}
