# Untested. Build it from the root of a clone, with your logos.toml and tools in ./agent.
FROM python:3.12-slim
COPY . /opt/logos
RUN pip install --no-cache-dir "/opt/logos[postgres,nats]" \
    && useradd --create-home logos && mkdir /site && chown logos /site
USER logos
ENV LOGOS_SITE=/site
WORKDIR /opt/logos/agent
ENTRYPOINT ["logos"]
CMD ["worker", "-c", "logos.toml"]
