FROM python:3.12-slim
RUN pip install --no-cache-dir 'google-cloud-pubsub==2.*'
WORKDIR /app
COPY consumer.py publisher.py ./
USER nobody
