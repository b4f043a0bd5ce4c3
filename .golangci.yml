version: "2"
linters:
  default: standard
  enable:
    - errorlint
    - misspell
    - unconvert
    - wastedassign
  settings:
    errcheck:
      # Closing what was only read, and printing, have no useful failure.
      # Code that writes files checks Sync and Close itself.
      exclude-functions:
        - (io.Closer).Close
        - (io.ReadCloser).Close
        - (*os.File).Close
        - (net.Listener).Close
        - (net.Conn).Close
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
