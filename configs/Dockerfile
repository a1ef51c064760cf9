# A team's gateway, with npx and uvx for its servers. docs/guides/deployment.md says how to run it. From the repository's root:
#   docker build -f configs/Dockerfile -t mcpbridge .
FROM node:22-bookworm-slim

# tini passes signals on, and reaps the processes that a server leaves behind.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 python3-venv tini \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY mcpbridge /src/mcpbridge
RUN python3 -m venv /opt/mcpbridge \
    && /opt/mcpbridge/bin/pip install --no-cache-dir -c /src/constraints.txt /src uv

RUN useradd --uid 10001 --user-group --home-dir /var/lib/mcpbridge mcpbridge \
    && install -d -o mcpbridge -g mcpbridge -m 700 /var/lib/mcpbridge /var/lib/mcpbridge/files
USER 10001:10001
WORKDIR /var/lib/mcpbridge
VOLUME /var/lib/mcpbridge
ENV PATH=/opt/mcpbridge/bin:$PATH HOME=/var/lib/mcpbridge TEAM_DATA=/var/lib/mcpbridge

EXPOSE 8000
HEALTHCHECK --start-period=30s CMD ["python", "-c", "from http.client import HTTPConnection as C; c = C('127.0.0.1', 8000); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["tini", "--", "mcpbridge"]
# Beyond loopback, it refuses to start unless the config has auth.
CMD ["serve", "/etc/mcpbridge/team.yaml", "--transport", "http", "--host", "0.0.0.0", "--watch"]
