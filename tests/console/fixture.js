// A server and a page in headless Chromium for each test.
import assert from 'node:assert/strict';
import { after, before, test } from 'node:test';
import { chromium } from 'playwright-core';
import { Server } from '../clients/node/server.ts';

let browser;
before(async () => {
  // No name resolves, so neither the page nor the browser itself can reach another host.
  const args = ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1', '--no-proxy-server'];
  browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args });
});
after(() => browser.close());

/** Short forms of the REST calls, in the project "shop". */
export class Api {
  constructor(server) {
    this.url = `http://${server.host}:${server.port}`;
  }

  async call(method, path, body) {
    const headers = { Connection: 'close' };
    const response = await fetch(this.url + path, { method, headers, body: JSON.stringify(body) });
    const json = await response.json();
    if (!response.ok) throw new Error(json.error.message);
    return json;
  }

  async topic(id, project = 'shop') {
    return (await this.call('PUT', `/v1/projects/${project}/topics/${id}`, {})).name;
  }

  async subscription(id, topic, settings = {}) {
    const path = `/v1/projects/shop/subscriptions/${id}`;
    return (await this.call('PUT', path, { topic, ...settings })).name;
  }

  async publish(topic, data, more = {}) {
    const messages = [{ data: Buffer.from(data).toString('base64'), ...more }];
    return (await this.call('POST', `/v1/${topic}:publish`, { messages })).messageIds[0];
  }

  /** Gives the ack ids. */
  async pull(subscription, maxMessages = 1000) {
    const request = { maxMessages, returnImmediately: true };
    const { receivedMessages = [] } = await this.call('POST', `/v1/${subscription}:pull`, request);
    return receivedMessages.map(({ ackId }) => ackId);
  }

  ack(subscription, ackIds) {
    return this.call('POST', `/v1/${subscription}:acknowledge`, { ackIds });
  }

  nack(subscription, ackIds) {
    return this.call('POST', `/v1/${subscription}:modifyAckDeadline`, { ackIds });
  }

  sql(query) {
    return this.call('POST', '/bigquery/v2/projects/shop/queries', { query, useLegacySql: false });
  }
}

/** The test also fails if the page throws, breaks its security policy or asks for anything outside. */
export function consoleTest(name, body) {
  test(name, async (t) => {
    const server = await Server.start();
    const api = new Api(server);
    const page = await browser.newPage({ viewport: { width: 1400, height: 900 } });
    t.after(async () => {
      await page.context().close();
      await server.remove();
    });
    page.setDefaultTimeout(60_000);

    const faults = [];
    page.on('pageerror', (error) => faults.push(error.stack));
    page.on(
      'request',
      (request) => request.url().startsWith(api.url) || faults.push(request.url()),
    );
    page.on('console', (line) => /Policy|Trusted/.test(line.text()) && faults.push(line.text()));

    const open = (place = '') => page.goto(`${api.url}/console#${place}`);
    const sees = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
    const press = (label) => page.getByRole('button', { name: label, exact: true }).click();
    await body({ server, api, page, open, sees, press });
    assert.deepEqual(faults, []);
  });
}
