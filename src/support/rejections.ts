/** Errors from a DAG step's `isValid`. A durable run then repeats the step's inner runs instead of reusing them. */
export const rejections = new WeakSet<object>();
