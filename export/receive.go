package export

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"filippo.io/age"

	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/internal/bundlefile"
	"github.com/ledgerctl/ledgerctl/internal/vfs"
)

// Receive is [WriteFile] for a bundle that someone else makes, such as a server.
// fetch writes the zip. The file appears only if that verifies and answers the
// request; until then it is kept beside path, under a key that is thrown away.
func Receive(ctx context.Context, path string, request Request, trust chain.Options, encryptTo []age.Recipient, fetch func(io.Writer) error) (*Result, error) {
	asked, err := request.scope()
	if err != nil {
		return nil, err
	}
	if err := bundlefile.CheckRecipients(encryptTo); err != nil {
		return nil, err
	}
	if !trust.Self && len(trust.Trust.Keys) == 0 {
		return nil, chain.ErrNoTrust
	}
	if request.Since != "" {
		trust.Since = []byte(request.Since)
	}
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		return nil, err
	}
	receive := func(w io.Writer) (*Result, error) {
		spool, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*"+vfs.TempSuffix)
		if err != nil {
			return nil, err
		}
		defer func() {
			spool.Close()
			_ = os.Remove(spool.Name()) // nobody can read it anyway
		}()
		began := time.Now()
		if err := bundlefile.Encrypting(spool, []age.Recipient{identity.Recipient()}, fetch); err != nil {
			return nil, err
		}
		size, err := spool.Seek(0, io.SeekCurrent)
		if err != nil {
			return nil, err
		}
		zipped, size, err := age.DecryptReaderAt(spool, size, identity)
		if err != nil {
			return nil, err
		}
		b := &Bundle{files: map[string]member{}}
		var verdict *Verdict
		if err = b.listZip(zipped, size); err == nil {
			verdict, err = b.Verify(ctx, trust)
		}
		if err != nil {
			return nil, fmt.Errorf("the bundle that was received: %w", err)
		}
		if err := verdict.Bundle.answers(asked, began); err != nil {
			return nil, err
		}
		return verdict.Bundle, bundlefile.Encrypting(w, encryptTo, func(w io.Writer) error {
			_, err := io.Copy(w, io.NewSectionReader(zipped, 0, size))
			return err
		})
	}
	var result *Result
	err = bundlefile.Replace(vfs.OS, path, func(w io.Writer) (err error) {
		result, err = receive(w)
		return err
	})
	return result, err
}

// answers checks a bundle against what was asked at some time. The sender names
// the actor, and cuts a period at the moment of the export.
func (r *Result) answers(asked Scope, at time.Time) error {
	if asked.Actor = r.Actor; asked.To.After(r.ExportedAt) {
		asked.To = time.Time{}
	}
	if asked != r.Scope {
		return problem(chain.ClassRule, fileManifest, "the bundle that was received is genuine, but not of the scope that was asked for: it is of %s", r.Describe())
	}
	if r.ExportedAt.Before(at.Add(-chain.MaxClockSkew)) {
		return problem(chain.ClassRollback, fileManifest, "the bundle that was received dates from %s: it is an old one, or a clock is wrong", moment(r.ExportedAt))
	}
	return nil
}
