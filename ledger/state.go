package ledger

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/ledgerctl/ledgerctl/attest"
	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/internal/parallel"
)

// state is what the rows so far have put in force.
type state struct {
	last        *chain.Entry
	genesis     *chain.Entry
	policies    []*chain.Entry // the genesis row, and the policy rows
	keys        []chain.KeyPeriod
	lastKeyRow  chain.Digest
	controls    chain.Controls
	controlRows []int64
	controlSum  chain.Digest    // of their hashes
	controlled  map[string]bool // the tenants of those rows
	erasures    []*chain.Entry
	hinted      bool // it started from a controlHint
}

func (s *state) size() int64 {
	if s.last == nil {
		return 0
	}
	return s.last.Seq + 1
}

func (s *state) key() attest.Key { return s.keys[len(s.keys)-1].Key }

// keyAt is the key that signs a checkpoint of the given size.
func keyAt(history []chain.KeyPeriod, size int64) (key attest.Key) {
	for _, period := range history {
		if period.Row < size {
			key = period.Key
		}
	}
	return key
}

// policyAt is the row that says how row seq was scrubbed.
func (s *state) policyAt(seq int64) *chain.Entry {
	i := len(s.policies) - 1
	for i > 0 && s.policies[i].Seq >= seq {
		i--
	}
	return s.policies[i]
}

// apply takes a later row. Rows that control nothing may be passed over.
func (s *state) apply(e *chain.Entry) error {
	if err := e.CheckVersion(); err != nil {
		return err
	}
	if (s.genesis == nil) != (e.Kind == chain.KindGenesis) {
		return damaged(chain.ClassMalformed, e.Seq, "", "a ledger starts with its one genesis row")
	}
	if s.last = e; !e.Controlling() {
		return nil
	}
	// A copy, so as not to keep the block that the entry lies in.
	e, err := chain.ParseEntry(bytes.Clone(e.Line))
	if err != nil {
		return err
	}
	if err := s.controls.Apply(&e.Row); err != nil {
		return damaged(chain.ClassRule, e.Seq, "", "%v", err)
	}
	s.controlRows, s.controlSum = append(s.controlRows, e.Seq), chainDigest(s.controlSum, e.Hash)
	switch e.Kind {
	case chain.KindGenesis:
		s.genesis, s.policies, s.controlled = e, []*chain.Entry{e}, map[string]bool{}
	case chain.KindPolicy:
		s.policies = append(s.policies, e)
	case chain.KindErasure:
		s.erasures = append(s.erasures, e)
	}
	if s.controlled[e.TenantID] = true; e.StartsKey() {
		key, err := attest.ParseKey(e.Key)
		if err != nil {
			return damaged(chain.ClassMalformed, e.Seq, "", "the row names no valid key")
		}
		s.lastKeyRow = e.Hash
		s.keys = append(s.keys, chain.KeyPeriod{Key: key, Row: e.Seq, Recovered: e.Kind == chain.KindRecovery})
	}
	return nil
}

// controlHint lets a reader skip to the rows that control something. Its sum
// shows accidents only, so a reader that verifies does without it.
type controlHint struct {
	Rows []int64      `json:"rows"` // the controlling rows, then the last row
	Sum  chain.Digest `json:"sum"`  // of their hashes
}

const controlHintFile = "controls.json"

func (s *state) hint() controlHint {
	rows := slices.Compact(append(slices.Clone(s.controlRows), s.last.Seq))
	return controlHint{rows, chainDigest(s.controlSum, s.last.Hash)}
}

// stateFrom reads the state from the controlling rows and the last one.
func (r *Reader) stateFrom(ctx context.Context, rows []int64) (*state, error) {
	s := new(state)
	for e, err := range r.entriesAt(ctx, rows) {
		if err == nil {
			err = s.apply(e)
		}
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

// stateFromHint takes no row from past the checkpoint, where anyone could put one.
func (r *Reader) stateFromHint(ctx context.Context, size int64) *state {
	var hint controlHint
	data, err := os.ReadFile(filepath.Join(r.source.CacheDir(), controlHintFile))
	if r.source.CacheDir() == "" || r.verifying || err != nil || json.Unmarshal(data, &hint) != nil ||
		len(hint.Rows) == 0 || !slices.IsSorted(hint.Rows) || hint.Rows[len(hint.Rows)-1] >= size {
		return new(state)
	}
	s, err := r.stateFrom(ctx, hint.Rows)
	if err != nil || s.hint().Sum != hint.Sum {
		return new(state)
	}
	s.hinted = true
	return s
}

// forgetHint makes all later answers rest on the rows alone: a hint could have
// left out a release, or an erasure.
func (r *Reader) forgetHint(ctx context.Context) error {
	r.refreshing.Lock()
	defer r.refreshing.Unlock()
	if r.verifying = true; r.writer != nil || r.state == nil || !r.state.hinted {
		return nil
	}
	fresh := NewReader(r.source, r.options)
	fresh.verifying = true
	if err := fresh.Refresh(ctx); err != nil {
		return err
	}
	r.setState(fresh.state)
	return nil
}

// readCheckpoint tells a missing checkpoint from a missing ledger.
func (r *Reader) readCheckpoint(ctx context.Context) ([]byte, *chain.Checkpoint, error) {
	note, err := r.source.Checkpoint(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		for _, err := range r.source.Entries(ctx, 0) {
			return nil, nil, errors.Join(err, &chain.Problem{Class: chain.ClassCheckpoint, File: "checkpoint", Detail: "the checkpoint is missing"})
		}
		return nil, nil, fmt.Errorf("ledger %s %w: create one with `ledgerctl init`", r.source, ErrNotFound)
	} else if err != nil {
		return nil, nil, err
	}
	c, err := chain.ParseCheckpoint(note)
	if err == nil {
		r.checkpointed.Store(c.Size)
	}
	return note, c, err
}

// Refresh takes in the rows that other processes have added. Reading does so
// by itself, at most half a second late.
func (r *Reader) Refresh(ctx context.Context) error {
	if r.writer != nil {
		return r.writer.locked(ctx, func() error { return nil })
	}
	r.refreshing.Lock()
	defer r.refreshing.Unlock()
	began := time.Now()
	_, checkpoint, err := r.readCheckpoint(ctx)
	if err != nil {
		return err
	}
	if r.state == nil {
		r.setState(r.stateFromHint(ctx, checkpoint.Size))
	}
	if err := r.scanControls(ctx, checkpoint.Size); err != nil {
		return err
	}
	// A bad tail is for verify to report. Readers stop where it starts.
	if _, err := r.follow(ctx, r.applyAll); err != nil {
		return err
	}
	r.refreshed.Store(&began)
	return nil
}

func (r *Reader) setState(s *state) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state = s
}

func (r *Reader) applyAll(entries []*chain.Entry) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range entries {
		if err := r.state.apply(e); err != nil {
			return err
		}
		if e.Kind == chain.KindErasure {
			r.lastKey.Store(nil)
		}
	}
	return nil
}

// scanControls brings the state up to size, parsing only the rows that matter.
func (r *Reader) scanControls(ctx context.Context, size int64) error {
	from := r.state.size()
	pick := func(b chain.Block) (entries []*chain.Entry, err error) {
		lines, err := splitBlock(b)
		if err != nil {
			return nil, err
		}
		for i, line := range lines {
			seq := b.First + int64(i)
			if seq < from || seq >= size || seq < size-1 && bytes.Contains(line, []byte(`","kind":"call","`)) {
				continue
			}
			e, err := parseAt(b, seq, line)
			if err != nil {
				return nil, err
			}
			entries = append(entries, e)
		}
		return entries, nil
	}
	for entries, err := range parallel.Map(ctx, r.blocks(ctx, from, size), pick) {
		if err == nil {
			err = r.applyAll(entries)
		}
		if err != nil {
			return err
		}
	}
	if r.state.size() < size {
		return missingRow(size - 1)
	}
	return nil
}

// follow hands accept the valid signed rows that come after the state's last.
// forged is why they end, if no crash explains it.
func (r *Reader) follow(ctx context.Context, accept func([]*chain.Entry) error) (forged, err error) {
	from := r.state.size()
	follower := chain.Follow(r.state.last, r.state.key(), r.state.genesis.Sign)
	for block, err := range r.source.Entries(ctx, from) {
		if err != nil {
			return nil, err
		}
		data, err := block.Load()
		if err != nil {
			return nil, err
		}
		for skip := from - block.First; skip > 0; skip-- {
			_, data, _ = bytes.Cut(data, []byte("\n"))
		}
		if entries := follower.Feed(data); len(entries) > 0 {
			if err := accept(entries); err != nil {
				return nil, err
			}
		}
	}
	_, forged = follower.Tail()
	return forged, nil
}

// view runs read on a state that is at most maxAge old.
func (r *Reader) view(ctx context.Context, maxAge time.Duration, read func(*state)) error {
	if at := r.refreshed.Load(); r.writer == nil && (at == nil || time.Since(*at) >= maxAge) {
		if err := r.Refresh(ctx); err != nil {
			return err
		}
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	read(r.state)
	return nil
}

const recent = 250 * time.Millisecond

// Status is a ledger's settings and extent, as its rows claim them.
type Status struct {
	Origin   string            `json:"origin"`
	Key      attest.Key        `json:"key"`
	Keys     []chain.KeyPeriod `json:"keys"`
	Size     int64             `json:"size"` // with the signed rows past the checkpoint
	Sign     string            `json:"sign"`
	Payloads string            `json:"payloads"`
	Scrub    string            `json:"scrub"`
}

// Status reads the ledger's settings and extent. It verifies nothing.
func (r *Reader) Status(ctx context.Context) (status Status, err error) {
	err = r.view(ctx, 0, func(s *state) {
		status = Status{s.key().Name(), s.key(), slices.Clone(s.keys), s.size(), s.genesis.Sign, s.genesis.Payloads, s.policyAt(s.size()).Scrub}
	})
	return status, err
}

// InForce lists, in order, the holds, restrictions and deferred requests that
// have not ended and the latest retention row: of one tenant, or of all if
// tenant is empty.
func (r *Reader) InForce(ctx context.Context, tenant string) (rows []chain.Row, err error) {
	err = r.view(ctx, 0, func(s *state) {
		for name := range s.controlled {
			if tenant != "" && name != tenant {
				continue
			}
			for row := range s.controls.InForce(name) {
				rows = append(rows, *row)
			}
			if row := s.controls.Retention(name); row != nil {
				rows = append(rows, *row)
			}
		}
	})
	slices.SortFunc(rows, func(a, b chain.Row) int { return cmp.Compare(a.Seq, b.Seq) })
	return rows, err
}

// Standing names the rows that govern a payload. Zero means none.
type Standing struct {
	ErasedBy     int64 `json:"erasedBy,omitempty"`
	RestrictedBy int64 `json:"restrictedBy,omitempty"`
	HeldBy       int64 `json:"heldBy,omitempty"`
}

// Standing says whether a row's payload is erased, restricted or held. It
// needs no secret.
func (r *Reader) Standing(ctx context.Context, row *chain.Row) (standing Standing, err error) {
	if row.Payload == nil {
		return standing, nil
	}
	err = r.view(ctx, recent, func(s *state) {
		if standing.ErasedBy = s.controls.ErasedBy(row.DataKey()); standing.ErasedBy == 0 {
			standing.RestrictedBy = s.controls.CoveredBy(chain.KindRestriction, row)
			standing.HeldBy = s.controls.CoveredBy(chain.KindHold, row)
		}
	})
	return standing, err
}

func missingRow(seq int64) error {
	return damaged(chain.ClassMissing, seq, "", "the row is not where it belongs; run `ledgerctl verify`")
}

func notFound(format string, args ...any) error {
	return fault.Refused("%s: %w", fmt.Sprintf(format, args...), ErrNotFound)
}
