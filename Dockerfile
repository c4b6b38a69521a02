ARG GO_IMAGE=golang:1.26

FROM ${GO_IMAGE} AS build
ARG VERSION
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w ${VERSION:+-X main.version=$VERSION}" \
    -o /out/ ./cmd/gapless ./examples/stockboard ./examples/stockmirror

# The Go example servers of docker-compose.yml. Those in Python and TypeScript have
# Dockerfiles beside them, because Docker's legacy builder builds every stage above
# its target, and so would fetch their images for the sidecar too.
FROM scratch AS stockboard
COPY --from=build /out/stockboard /usr/bin/stockboard
USER 65532:65532
ENTRYPOINT ["stockboard"]

FROM scratch AS stockmirror
COPY --from=build /out/stockmirror /usr/bin/stockmirror
USER 65532:65532
ENTRYPOINT ["stockmirror"]

FROM scratch AS gapless
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/gapless /usr/bin/gapless
USER 65532:65532
EXPOSE 6432 8432
ENTRYPOINT ["gapless"]
CMD ["serve"]
