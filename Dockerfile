# Not built by CI, which has no Docker.
#
#   docker build -t hookline .
#   docker run -p 8787:8787 -v hookline:/data -e HOOKLINE_API_KEYS=key:tenant hookline

FROM node:22-slim AS build
WORKDIR /app
COPY . .
# The install also builds the console, which takes the development dependencies.
RUN npm ci && npm ci --omit=dev --ignore-scripts && rm -rf dist

FROM oven/bun:1-slim
WORKDIR /app
COPY --from=build /app .
RUN install -d -o bun -g bun /data
USER bun
ENV HOOKLINE_HOST=0.0.0.0 HOOKLINE_DB=/data/hookline.db
VOLUME /data
EXPOSE 8787
HEALTHCHECK CMD ["bun", "-e", "process.exit((await fetch(`http://127.0.0.1:${process.env.PORT || 8787}/healthz`)).ok ? 0 : 1)"]
ENTRYPOINT ["bun", "src/cli.ts"]
CMD ["serve"]
