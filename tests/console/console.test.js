import assert from 'node:assert/strict';
import { consoleTest } from './fixture.js';

const MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>é';

consoleTest('an empty server says how to start, and fills up live', async (t) => {
  await t.open();
  await t.sees('.welcome', `PUBSUB_EMULATOR_HOST=127.0.0.1:${t.server.port}`);
  const topic = await t.api.topic('orders');
  const subscription = await t.api.subscription('billing', topic);
  await t.sees('.card.subscription', '0 unacked');
  await t.api.publish(topic, 'a');
  await t.sees('.card.subscription', '1 unacked');
  await t.sees('.card.topic', '1 published');
  await t.api.ack(subscription, await t.api.pull(subscription));
  await t.sees('.card.subscription', '0 unacked');
});

consoleTest('a trace leads from a backlog to the dead-letter topic', async (t) => {
  const [topic, graveyard] = [await t.api.topic('orders'), await t.api.topic('failed')];
  const deadLetterPolicy = { deadLetterTopic: graveyard };
  const subscription = await t.api.subscription('billing', topic, { deadLetterPolicy });
  await t.api.subscription('europe', topic, { filter: 'attributes.region = "eu"' });
  await t.api.subscription('review', graveyard);
  await t.api.publish(topic, 'poison');

  await t.open();
  await t.page.getByRole('link', { name: 'billing' }).click();
  await t.page.locator('.messages a', { hasText: 'poison' }).click();
  await t.sees('.outcomes li', /billing.*waiting/);
  await t.sees('.outcomes li', /europe.*filtered/);
  for (let i = 0; i < 5; i++) await t.api.nack(subscription, await t.api.pull(subscription));
  await t.sees('.outcomes li', /billing.*dead lettered/);
  await t.sees('.card.dead', '1 dead letter');
  await t.page.getByRole('link', { name: 'Follow it' }).click();
  await t.sees('.trace', /poison.*DeliveryCount=5.*review.*waiting/);
});

consoleTest('what is published from the form is shown as text', async (t) => {
  const topic = await t.api.topic('orders');
  const subscription = await t.api.subscription('billing', topic);
  await t.api.publish(topic, [0xff, 0x00]);
  await t.open(`open=${topic}`);
  await t.page.getByText('Publish a message').click();
  await t.page.getByLabel('Data').fill(MARKUP);
  await t.page.getByLabel('Attributes').fill('no equals sign');
  await t.press('Publish');
  await t.sees('[role=alert]', 'has no "="');
  await t.page.getByLabel('Attributes').fill(`<b>=${MARKUP}\n`);
  await t.press('Publish');

  assert.equal(await t.page.locator('.trace pre').textContent(), MARKUP);
  assert.equal(await t.page.locator('.trace .chip').textContent(), `<b>=${MARKUP}`);
  const listed = await t.page.locator('.messages code').allTextContents();
  assert.deepEqual(listed, [MARKUP, 'ff 00']);
  assert.equal(await t.page.locator('aside img, aside script').count(), 0);
  assert.equal((await t.api.pull(subscription)).length, 2);

  const search = t.page.getByLabel('Message id or attribute');
  await search.fill('absent=1');
  await t.press('Trace');
  await t.sees('aside', 'No such message');
  await search.fill('<b>');
  await t.press('Trace');
  await t.sees('.outcomes li', 'leased');
});

consoleTest('rows move from the buffer to partitions, and can be queried', async (t) => {
  await t.api.sql(`CREATE SCHEMA sales;
    CREATE TABLE sales.orders (day DATE, note STRING) PARTITION BY day`);
  const topic = await t.api.topic('orders');
  const bigqueryConfig = { table: 'shop.sales.orders', useTableSchema: true };
  await t.api.subscription('archive', topic, { bigqueryConfig });
  const day = new Date().toISOString().slice(0, 10);
  await t.api.publish(topic, JSON.stringify({ day, note: MARKUP }));

  await t.open();
  await t.page.locator('.lanes .card.table', { hasText: '1 buffered' }).click();
  await t.sees('.piles.buffer', /oldest 0 s1/);
  await t.press('Extract now');
  await t.sees('.piles', `${day.replaceAll('-', '')}1`);
  await t.sees('.piles.buffer', 'empty');

  await t.page.getByRole('link', { name: 'Query this table' }).click();
  await t.press('Run');
  await t.sees('[role=status]', '1 row in');
  assert.deepEqual(await t.page.locator('.result td').allTextContents(), [day, MARKUP]);
});

consoleTest('the query box shows nested values and errors', async (t) => {
  await t.open('view=query');
  const run = async (sql) => {
    await t.page.getByLabel('SQL').fill(sql);
    await t.page.keyboard.press('Control+Enter');
  };
  await run("SELECT TIMESTAMP '1969-12-31 23:59:59.25', [STRUCT(1 AS a, ['x'] AS b)], NULL");
  await t.sees('[role=status]', '1 row in');
  assert.deepEqual(await t.page.locator('.result td').allTextContents(), [
    '1969-12-31 23:59:59.250000 UTC',
    '[{a: 1, b: [x]}]',
    'NULL',
  ]);
  await run('SELECT nothing');
  await t.sees('[role=alert]', 'Unrecognized name: nothing');
});

consoleTest('the clock is moved from the header', async (t) => {
  const clock = () => t.api.call('GET', '/sluice/v1/clock');
  const start = Date.parse((await clock()).now);
  const shown = (seconds) => new Date(start + 1000 * seconds).toISOString().slice(0, 19);
  await t.open();
  await t.press('+1m');
  await t.sees('.clock time', shown(60).replace('T', ' '));
  await t.page.getByLabel('Advance the clock by').fill('+2d');
  await t.page.keyboard.press('Enter');
  await t.sees('.clock time', shown(60 + 2 * 86400).replace('T', ' '));
  await t.press('Resume');
  await t.sees('.clock button', 'Freeze');
  assert.equal((await clock()).frozen, undefined);
});

consoleTest('a fault rule is added, fires and is removed', async (t) => {
  const topic = await t.api.topic('orders');
  await t.open('view=faults');
  await t.page.getByLabel('Method').fill('Publish');
  await t.page.getByRole('combobox', { name: 'Resource' }).fill(topic);
  await t.page.getByLabel('Times').fill('3');
  await t.press('Add rule');
  await t.sees('tbody tr', /Publish.*UNAVAILABLE.*0 of 3/);
  await assert.rejects(t.api.publish(topic, 'a'));
  await t.sees('tbody tr', '1 of 3');
  await t.press('Remove');
  await t.sees('main', 'None.');
  await t.api.publish(topic, 'a');

  await t.page.getByLabel('Effect').selectOption('Delay the call');
  await t.press('Add rule');
  await t.sees('tbody tr', 'Delay by 0.500s');
  await t.press('Clear all');
  await t.sees('main', 'None.');
});

consoleTest('hundreds of topics are narrowed by name and by project', async (t) => {
  for (let i = 0; i < 300; i++) await t.api.topic(`topic-${i}`);
  await t.api.topic('lonely', 'other');
  const lanes = t.page.locator('.lane');
  await t.open();
  await t.sees('button.more', '241 not shown');
  assert.equal(await lanes.count(), 60);
  await t.page.getByLabel('Filter by name').fill('topic-29');
  assert.equal(await lanes.count(), 11);
  await t.page.getByLabel('Filter by name').fill('');
  await t.page.getByLabel('Project').selectOption('other');
  await t.sees('.toolbar', '1 topic ·');
  assert.match(await lanes.textContent(), /lonely/);
});

consoleTest('the keyboard opens and closes a panel, and typing outlasts updates', async (t) => {
  const topic = await t.api.topic('orders');
  await t.open();
  await t.sees('.card', 'orders');
  await t.page.keyboard.press('/');
  await t.page.keyboard.type('ord');
  await t.api.publish(topic, 'a');
  await t.sees('.card', '1 published');
  await t.page.keyboard.type('ers');
  assert.equal(await t.page.getByLabel('Filter by name').inputValue(), 'orders');
  for (const key of ['Tab', 'Tab', 'Enter']) await t.page.keyboard.press(key);
  await t.sees('aside:focus', 'Latest messages');
  await t.page.keyboard.press('Escape');
  await t.sees('.card:focus', 'orders');
  assert.equal(await t.page.locator('aside').count(), 0);
});

consoleTest('the theme follows the system until it is switched', async (t) => {
  const brightness = () =>
    t.page.evaluate(() => Number(/\d+/.exec(getComputedStyle(document.body).backgroundColor)));
  await t.page.emulateMedia({ colorScheme: 'dark' });
  await t.open();
  assert.ok((await brightness()) < 50);
  await t.press('Switch between light and dark');
  await t.page.reload();
  assert.ok((await brightness()) > 200);
});

consoleTest('a missing resource and a lost server are reported, and pass', async (t) => {
  await t.open('open=projects/shop/topics/orders');
  await t.sees('aside [role=alert]', 'Resource not found');
  await t.api.topic('orders');
  await t.sees('aside', 'Latest messages');
  await t.page.context().setOffline(true);
  await t.sees('[role=alert]', 'The server does not answer');
  await t.page.context().setOffline(false);
  await t.page.getByRole('alert').waitFor({ state: 'detached' });
});
