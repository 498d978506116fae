version: "2"
linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, nolintlint, revive, unconvert, unparam, usetesting]
  settings:
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: context-as-argument
        - name: error-return
        - name: unused-parameter
        - name: var-naming
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/csistate/csistate]
