project: shop

topics:
  - name: orders
    messages:
      - json: {id: 0, item: seeded kettle}

subscriptions:
  - name: fulfilment
    topic: orders
    pushConfig: {pushEndpoint: "http://consumer:8080/orders"}
  - name: archive
    topic: orders
    bigqueryConfig: {table: sales.orders, useTableSchema: true}

datasets:
  - name: sales
    tables:
      - name: orders
        schema:
          - {name: id, type: INT64, mode: REQUIRED}
          - {name: item, type: STRING}
