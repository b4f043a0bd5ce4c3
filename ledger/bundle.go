package ledger

import (
	"context"
	"iter"
	"slices"

	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/internal/fault"
)

// Matches reports whether a row has the filter's values and lies within its
// bounds. A row does not show its subject, so Subject plays no part.
func (f Filter) Matches(r *chain.Row) bool {
	if f.Session != "" && f.Tenant == "" {
		f.Tenant = DefaultTenant
	}
	return f.matches(r) && f.From <= r.Seq && (f.To <= 0 || r.Seq < f.To)
}

// ControlRows yields, from row from on, the rows of every tenant for which
// [chain.Row.Controlling] holds. It reads no others.
func (r *Reader) ControlRows(ctx context.Context, from int64) iter.Seq2[*chain.Entry, error] {
	var seqs []int64
	err := r.view(ctx, 0, func(s *state) {
		first, _ := slices.BinarySearch(s.controlRows, from)
		seqs = slices.Clone(s.controlRows[first:])
	})
	if err != nil {
		return func(yield func(*chain.Entry, error) bool) { yield(nil, err) }
	}
	return r.entriesAt(ctx, seqs)
}

// SignManifest signs the [chain.ManifestMessage] of the bundle that the export
// row at seq records, with the key of this tree's checkpoint.
func (t *Tree) SignManifest(ctx context.Context, seq int64, hash chain.Digest) ([]byte, error) {
	e, err := t.reader.Entry(ctx, seq)
	if err != nil {
		return nil, err
	}
	if e.Kind != chain.KindExport || seq >= t.Size {
		return nil, fault.Refused("row %d is not an export row under the checkpoint", seq)
	}
	status, err := t.reader.Status(ctx)
	if err != nil {
		return nil, err
	}
	key := keyAt(status.Keys, t.Size)
	sigs, err := t.reader.sign(ctx, key, chain.ManifestMessage(key.Name(), hash))
	if err != nil {
		return nil, err
	}
	return sigs[0], nil
}
