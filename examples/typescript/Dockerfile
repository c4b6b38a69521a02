# In the top folder: docker build --file examples/typescript/Dockerfile .
ARG NODE_IMAGE=node:24-slim

FROM ${NODE_IMAGE} AS build
WORKDIR /src/gapless
COPY sdk/typescript .
RUN npm install --ignore-scripts && npm pack --pack-destination /src
WORKDIR /app
COPY examples/typescript .
RUN npm install /src/gapless-*.tgz && npm run build && npm prune --omit=dev

FROM ${NODE_IMAGE}
COPY --from=build /app /app
USER 65532:65532
ENTRYPOINT ["node", "/app/dist/server.js"]
