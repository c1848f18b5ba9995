version: "2"
linters:
  default: standard
  enable: [bodyclose, errorlint, gocritic, misspell, nilerr, nolintlint, revive, unconvert, usetesting, wastedassign]
  settings:
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: unused-parameter
        - name: redefines-builtin-id
        - name: indent-error-flow
        - name: receiver-naming
  exclusions:
    rules:
      - path: cudriver/.*_linux\.go # the comparison is in what cgo writes
        text: dupSubExpr
      - path: compile/ir/kind\.go # one comment stands for the list of these methods
        text: exported method .*\.Kind
      - path: compile/ir/print\.go # it prints to a strings.Builder, which cannot fail
        text: fmt.Fprintf
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
