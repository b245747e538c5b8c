/** The errors by which a check has refused finished work. A durable run does that work anew, with its inner runs. */
export const rejections = new WeakSet<object>();
