/**
 * While a `tool:call` event is being delivered, `values` gives the tool's input and output, by title. They are no part
 * of the event, since events are logged, stored and sent to other processes.
 */
export const endedCall: { values?: () => Record<string, unknown> } = {};
