// The server's REST calls and their JSON, in which a 64-bit number is a string and zero is absent.

/**
 * @typedef {object} Settings
 * @property {string} name
 * @property {string} topic
 * @property {string} [filter]
 * @property {string} [state]
 * @property {boolean} [detached]
 * @property {number} [ackDeadlineSeconds]
 * @property {boolean} [enableMessageOrdering]
 * @property {boolean} [enableExactlyOnceDelivery]
 * @property {object[]} [messageTransforms]
 * @property {{minimumBackoff?: string, maximumBackoff?: string}} [retryPolicy]
 * @property {{deadLetterTopic: string, maxDeliveryAttempts: number}} [deadLetterPolicy]
 * @property {{pushEndpoint?: string}} [pushConfig]
 * @property {{table: string}} [bigqueryConfig]
 * @property {{bucket: string}} [cloudStorageConfig]
 */
/** @typedef {{name: string, published?: string, lastError?: string}} Topic */
/**
 * @typedef {object} Subscription
 * @property {Settings} settings
 * @property {string} [backlog]
 * @property {string} [leased]
 * @property {string} [oldestUnackedPublishTime]
 * @property {string} [delivered]
 * @property {string} [acked]
 * @property {string} [deadLettered]
 * @property {number} [consumers]
 * @property {string} [lastError]
 */
/**
 * @typedef {object} WriteStream
 * @property {string} name
 * @property {string} type
 * @property {string} [offset]
 * @property {string} [visibleRows]
 * @property {boolean} [finalized]
 * @property {boolean} [committed]
 */
/**
 * @typedef {object} Table
 * @property {string} name
 * @property {string} [rows]
 * @property {string} [bufferRows]
 * @property {string} [oldestBufferedTime]
 * @property {WriteStream[]} [streams]
 * @property {{id?: string, rows: string}[]} [partitions]
 * @property {{name: string, type: string, required?: boolean, repeated?: boolean}[]} [columns]
 */
/**
 * @typedef {object} Status
 * @property {string} version
 * @property {string} now
 * @property {string[]} projectIds
 * @property {Topic[]} topics
 * @property {Subscription[]} subscriptions
 * @property {Table[]} tables
 */
/**
 * @typedef {object} Message
 * @property {string} messageId
 * @property {string} publishTime
 * @property {string} [data]
 * @property {Record<string, string>} [attributes]
 * @property {string} [orderingKey]
 */
/**
 * @typedef {object} Outcome
 * @property {string} subscription
 * @property {string} state
 * @property {string} detail
 * @property {number} [deliveryAttempts]
 * @property {string} [until]
 * @property {string} [deadLetterTopic]
 * @property {string} [deadLetterId]
 */
/** @typedef {{message: Message, detail?: string, outcomes?: Outcome[]}} Trace */
/**
 * @typedef {object} Fault
 * @property {string} [id]
 * @property {string} [method]
 * @property {string} [resource]
 * @property {number} [count]
 * @property {number} [probability]
 * @property {string} [code]
 * @property {string} [latency]
 * @property {boolean} [loseReply]
 * @property {boolean} [breakStream]
 * @property {boolean} [duplicate]
 * @property {boolean} [shuffle]
 * @property {string} [fired]
 */

/**
 * Throws the server's own words if it refuses.
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function call(method, path, body) {
  const response = await fetch(path, {
    method,
    body: body && JSON.stringify(body),
    headers: body && { 'Content-Type': 'application/json' },
  });
  const json = await response.json();
  if (!response.ok) throw new Error(json.error.message);
  return json;
}

/** A resource's name as part of a URL. @param {string} name */
export function pathOf(name) {
  return name.split('/').map(encodeURIComponent).join('/');
}

/**
 * A call of the control API that changes nothing.
 * @param {string} path
 * @param {Record<string, string>} [query]
 */
export function look(path, query = {}) {
  return call('GET', `/sluice/v1/${path}?${new URLSearchParams(query)}`);
}

/**
 * @param {string} path
 * @param {object} [body]
 */
export function control(path, body = {}) {
  return call('POST', `/sluice/v1/${path}`, body);
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
