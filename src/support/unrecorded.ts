/** Lets an unrecorded tool loop notify the durable run around it. That run must not pause, or the tools would repeat. */
export const unrecorded: {
  /** Call when a loop starts, and call the returned function when it ends. */
  onLoop?: () => (() => void) | undefined;
} = {};
