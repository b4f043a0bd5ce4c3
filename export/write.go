package export

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"filippo.io/age"

	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/internal/vfs"
	"github.com/ledgerctl/ledgerctl/ledger"
)

// WriteFile is [Write] to a file, which appears whole and durable or not at all.
func WriteFile(ctx context.Context, path string, l *ledger.Ledger, request Request, options Options) (*Result, error) {
	if vfs.Inside(l.Source().String(), path) {
		return nil, fault.Refused("%s is inside the ledger: write the bundle elsewhere", path)
	}
	return writeFile(vfs.OS, path, func(w io.Writer) (*Result, error) { return Write(ctx, w, l, request, options) })
}

func writeFile(fsys vfs.FS, path string, write func(io.Writer) (*Result, error)) (result *Result, err error) {
	if info, err := fsys.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fault.Refused("%s is not a file: name the bundle, such as q1.zip", path)
	}
	if _, err := fsys.Stat(filepath.Dir(path)); errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Refused("cannot write %s: its folder does not exist", path)
	}
	err = vfs.Replace(fsys, path, func(w io.Writer) (err error) {
		result, err = write(w)
		return err
	})
	if err != nil {
		return nil, err
	}
	return result, nil
}

// Write appends an export row to the ledger and then streams the bundle to w. A
// request that it refuses leaves both untouched. After any other error, discard
// what w was given; the export row stays, since something may have been seen.
func Write(ctx context.Context, w io.Writer, l *ledger.Ledger, request Request, options Options) (*Result, error) {
	scope, err := request.scope()
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(checkRecipients(options.EncryptTo), checkSince(ctx, l, request.Since)); err != nil {
		return nil, err
	}
	x := &exporter{selection: selection{ledger: l, scope: &scope, subject: request.Subject, run: newRunCheck(&scope)}}
	request.Reason.Code = cmp.Or(request.Reason.Code, "export")
	export, err := x.record(ctx, request.Reason)
	if err != nil {
		return nil, err
	}
	if options.Anchor != nil {
		if err := options.Anchor(ctx); err != nil {
			return nil, fmt.Errorf("anchoring the export: %w", err)
		}
	}
	if err := x.prepare(ctx, export, request.Since); err != nil {
		return nil, err
	}
	if err := encrypting(w, options.EncryptTo, func(w io.Writer) error { return x.writeZip(ctx, w) }); err != nil {
		return nil, err
	}
	return x.result(), nil
}

func checkRecipients(recipients []age.Recipient) error {
	if err := encrypting(io.Discard, recipients, func(io.Writer) error { return nil }); err != nil {
		return fault.Refused("cannot encrypt to those recipients: %w", err)
	}
	return nil
}

func encrypting(w io.Writer, recipients []age.Recipient, write func(io.Writer) error) error {
	out := bufio.NewWriterSize(w, 256<<10)
	if len(recipients) == 0 {
		if err := write(out); err != nil {
			return err
		}
		return out.Flush()
	}
	sealed, err := age.Encrypt(out, recipients...)
	if err != nil {
		return err
	}
	if err := write(sealed); err != nil {
		return err
	}
	return cmp.Or(sealed.Close(), out.Flush())
}

func checkSince(ctx context.Context, l *ledger.Ledger, note string) error {
	if note == "" {
		return nil
	}
	since, err := chain.ParseCheckpoint([]byte(note))
	if err != nil {
		return fault.Refused("the earlier checkpoint: %v", err)
	}
	status, err := l.Status(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(status.Keys, func(p chain.KeyPeriod) bool { return since.SignedBy(p.Key) }) {
		return fault.Refused("the earlier checkpoint, of %q, is not signed by a key of this ledger", since.Origin)
	}
	tree, err := l.Tree(ctx)
	if err == nil {
		_, err = tree.Extending(ctx, chain.Anchor{Checkpoint: note})
	}
	return err
}
