package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	xterm "golang.org/x/term"

	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/internal/term"
	"github.com/ledgerctl/ledgerctl/internal/vfs"
)

func wantJSON(cmd *cobra.Command) bool {
	want, _ := cmd.Flags().GetBool("json")
	return want
}

// A command that has printed its whole JSON result gets no second object for
// its error.
const (
	printedJSON = "printed-json"
	wholeResult = "whole"
)

// printJSON prints one line of JSON.
func printJSON(cmd *cobra.Command, value any) error { return writeJSON(cmd.OutOrStdout(), value) }

func writeJSON(w io.Writer, value any) error {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(w, term.Text(line.String()))
	return err
}

// report prints a command's result: value with --json, and otherwise what text
// writes, made safe for a terminal.
func report(cmd *cobra.Command, value any, text func(w io.Writer)) error {
	if wantJSON(cmd) {
		cmd.Annotations = map[string]string{printedJSON: wholeResult}
		return printJSON(cmd, value)
	}
	var out strings.Builder
	text(&out)
	_, err := io.WriteString(cmd.OutOrStdout(), term.Text(out.String()))
	return err
}

// notef prints a line of diagnostics.
func notef(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.ErrOrStderr(), term.Text(fmt.Sprintf(format, args...)))
}

func plural(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && xterm.IsTerminal(int(f.Fd()))
}

// outFlag is where a command prints evidence.
type outFlag struct{ path string }

func (o *outFlag) register(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&o.path, "out", "o", "", "write to this `file`, byte for byte (some shells re-encode a redirect)")
}

// write sends bytes unchanged to the file, whole or not at all, or to stdout.
// Only a terminal gets them escaped.
func (o *outFlag) write(cmd *cobra.Command, write func(io.Writer) error) error {
	buffered := func(w io.Writer) error {
		out := bufio.NewWriterSize(w, 1<<16)
		return cmp.Or(write(out), out.Flush())
	}
	switch stdout := cmd.OutOrStdout(); {
	case o.path != "" && cmd.Flags().NArg() > 0 && cmd.Flags().Arg(0) != o.path && vfs.Inside(cmd.Flags().Arg(0), o.path):
		return fault.Refused("%s is inside the ledger: write it elsewhere", o.path)
	case o.path != "" && o.path != "-":
		if info, err := os.Lstat(o.path); err != nil || info.Mode().IsRegular() {
			return vfs.Replace(vfs.OS, o.path, buffered)
		}
		// A link, a pipe or a device is written through, not replaced.
		f, err := os.Create(o.path)
		if err != nil {
			return err
		}
		return cmp.Or(buffered(f), f.Close())
	case isTerminal(stdout):
		return write(term.NewWriter(stdout))
	default:
		return buffered(stdout)
	}
}

// emit prints evidence. With --json, stdout gets value, and the file, if there
// is one, the evidence.
func (o *outFlag) emit(cmd *cobra.Command, evidence []byte, value any) error {
	if o.path != "" || !wantJSON(cmd) {
		err := o.write(cmd, func(w io.Writer) error {
			_, err := w.Write(evidence)
			return err
		})
		if err != nil || !wantJSON(cmd) {
			return err
		}
	}
	return printJSON(cmd, value)
}

// A progressBar shows long work on a terminal, and nothing elsewhere.
type progressBar struct {
	out   io.Writer // nil unless it is a terminal
	label string
	next  time.Time
	shown bool
}

func newProgressBar(cmd *cobra.Command, label string) *progressBar {
	bar := &progressBar{label: label, next: time.Now().Add(400 * time.Millisecond)}
	if isTerminal(cmd.ErrOrStderr()) {
		bar.out = cmd.ErrOrStderr()
	}
	return bar
}

// update takes a total of 0 as unknown.
func (p *progressBar) update(done, total int64) {
	if p.out == nil || time.Now().Before(p.next) {
		return
	}
	p.next, p.shown = time.Now().Add(100*time.Millisecond), true
	if total <= 0 {
		fmt.Fprintf(p.out, "\r%s %d", p.label, done)
		return
	}
	const width = 30
	filled := int(min(done, total) * width / total)
	fmt.Fprintf(p.out, "\r%s [%-*s] %d/%d", p.label, width, strings.Repeat("=", filled), done, total)
}

func (p *progressBar) finish() {
	if p.shown {
		fmt.Fprintf(p.out, "\r%79s\r", "")
		p.shown = false
	}
}
