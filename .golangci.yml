version: "2"

run:
  build-tags: [integration]

linters:
  default: standard
  enable:
    - asciicheck
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - dupl
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - fatcontext
    - funlen
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - intrange
    - makezero
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - predeclared
    - reassign
    - revive
    - sloglint
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      # Direct imports. integration/imports_test.go checks the indirect ones.
      rules:
        leaves:
          files: ["**/pgwire/*.go", "**/internal/idset/*.go", "!$test"]
          deny:
            - pkg: github.com/gapless-feed/gapless
              desc: pgwire and idset import nothing of ours
        pure:
          files: ["**/tracker/*.go", "**/internal/feed/*.go", "!$test"]
          deny:
            - { pkg: net, desc: the tracker and the feed core do no I/O }
            - { pkg: os, desc: the tracker and the feed core do no I/O }
            - { pkg: log, desc: the tracker and the feed core do no I/O }
            - { pkg: database/sql, desc: the tracker and the feed core do no I/O }
            - { pkg: github.com/jackc/pgx, desc: the tracker and the feed core do no I/O }
    exhaustive:
      default-signifies-exhaustive: true
    funlen:
      lines: 70
      statements: 50
    gocognit:
      min-complexity: 25
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      enable-default-rules: true
      rules:
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,testing.TB"
        # A message may end in a question: "did you mean …?"
        - name: error-strings
          disabled: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # Tables of cases are long, and a failed write shows in the read that follows.
      - path: _test\.go
        linters: [dupl, errcheck, funlen, gocognit, unparam]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/gapless-feed/gapless]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
