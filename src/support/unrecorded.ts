/** Lets a tool loop that is not recorded tell the durable run, if any, whose hook it is in. That run cannot pause. */
export const unrecorded: {
  /** Gives the function to call when the loop has ended. */
  onLoop?: () => (() => void) | undefined;
} = {};
