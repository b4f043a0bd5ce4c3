package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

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
