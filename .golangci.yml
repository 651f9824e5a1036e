version: "2"

linters:
  enable:
    - bodyclose
    - errorlint
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    govet:
      enable-all: true
      disable: [fieldalignment, shadow]
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
