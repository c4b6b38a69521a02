# `goreleaser release --snapshot --clean` builds everything into dist/.
version: 2
project_name: gapless

builds:
  - main: ./cmd/gapless
    env: [CGO_ENABLED=0]
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    files: [LICENSE, README.md, config.yaml, docs]

nfpms:
  - formats: [deb]
    file_name_template: "{{ .ConventionalFileName }}"
    maintainer: The Gapless project
    license: Apache-2.0
    section: database
    description: |-
      PostgreSQL sidecar that serves a gap-free feed of committed events
      Gapless relays an application's PostgreSQL connections and delivers every
      committed row of an event table to every subscriber exactly once.
    deb:
      # preinst makes the account that the configuration belongs to.
      predepends: [passwd]
    recommends: [ca-certificates]
    contents:
      - dst: /etc/gapless
        type: dir
        file_info: {mode: 0750, group: gapless}
      - src: config.yaml
        dst: /etc/gapless/config.yaml
        type: config|noreplace
        file_info: {mode: 0640, group: gapless}
      - src: deploy/debian/gapless.service
        dst: /usr/lib/systemd/system/gapless.service
        file_info: {mode: 0644}
      - src: LICENSE
        dst: /usr/share/doc/gapless/copyright
        file_info: {mode: 0644}
      # A slash at the end of dst would flatten the folders.
      - src: docs
        dst: /usr/share/doc/gapless
        file_info: {mode: 0644}
    scripts:
      preinstall: deploy/debian/preinst
      postinstall: deploy/debian/reload-units
      preremove: deploy/debian/prerm
      postremove: deploy/debian/reload-units

checksum:
  name_template: checksums.txt

changelog:
  disable: true
