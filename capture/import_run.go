package capture

import (
	"context"
	"io"

	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/internal/runlog"
	"github.com/ledgerctl/ledgerctl/ledger"
)

func (im *importer) platonicRun(ctx context.Context, text io.Reader) error {
	// The run is replayed as the ledger will scrub it, which takes the ledger's key.
	local, ok := im.ledger.(*ledger.Ledger)
	if !ok {
		return fault.Refused("a Platonic run cannot be imported through a server; name the ledger's directory or database")
	} else if im.options.Session != "" {
		return fault.Refused("a Platonic run's session is its run id, so --session does not apply")
	}
	r := &im.result
	done, err := runlog.Import(ctx, local, r.File, text, runlog.ImportOptions{Tenant: im.options.Tenant, Subject: im.options.Subject, DryRun: im.options.DryRun})
	r.Format, r.Session, r.Notes = "platonic", done.Run, done.Warnings
	r.Added, r.Duplicates, r.Erased, r.Events = int64(done.Events+done.Calls), int64(done.Duplicates), int64(done.Erased), int64(done.Events)
	r.Records = r.Added + r.Duplicates
	return err
}
