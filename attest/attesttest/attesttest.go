// Package attesttest checks that an adapter keeps the [attest.KeyStore]
// contract. Call [Run] from the adapter's tests.
package attesttest

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"sync"
	"testing"

	"github.com/ledgerctl/ledgerctl/attest"
)

// maxInput is the longest message and key that every adapter must take.
const maxInput = 4096

// An Adapter makes the keystores under test.
type Adapter struct {
	// New returns a keystore whose two keys are new.
	New func(t *testing.T) attest.KeyStore
	// Reopen opens a keystore by its URI. It is nil if keys cannot be reopened.
	Reopen func(t *testing.T, uri string) attest.KeyStore
}

// Run checks the contract in subtests of t.
func Run(t *testing.T, adapter Adapter) {
	store, other := closing(t, adapter.New(t)), closing(t, adapter.New(t))
	t.Run("PublicKey", func(t *testing.T) { checkPublicKey(t, store, other) })
	t.Run("Sign", func(t *testing.T) { checkSign(t, store) })
	t.Run("Wrap", func(t *testing.T) { checkWrap(t, store) })
	t.Run("UnwrapRefuses", func(t *testing.T) { checkUnwrapRefuses(t, store, other) })
	t.Run("Cancel", func(t *testing.T) { checkCancel(t, store) })
	t.Run("Concurrent", func(t *testing.T) { checkConcurrent(t, store) })
	t.Run("URI", func(t *testing.T) { checkURI(t, store, adapter) })
}

func closing(t *testing.T, store attest.KeyStore) attest.KeyStore {
	if closer, ok := store.(io.Closer); ok {
		t.Cleanup(func() {
			if err := closer.Close(); err != nil {
				t.Errorf("Close: %v", err)
			}
		})
	}
	return store
}

func numbered(label string, n int) [][]byte {
	messages := make([][]byte, n)
	for i := range messages {
		messages[i] = fmt.Appendf(nil, "%s %d", label, i)
	}
	return messages
}

// signs uses the standard library's verifier, which shares no code with ours.
func signs(t *testing.T, store attest.KeyStore, messages [][]byte) {
	t.Helper()
	sigs, err := store.Sign(t.Context(), messages)
	if err != nil || len(sigs) != len(messages) {
		t.Errorf("Sign of %d messages gave %d signatures and error %v", len(messages), len(sigs), err)
		return
	}
	for i := range messages {
		if !ed25519.Verify(store.PublicKey(), messages[i], sigs[i]) {
			t.Errorf("signature %d of %d does not verify", i, len(messages))
			return
		}
	}
}

func wrap(t *testing.T, store attest.KeyStore, key, context []byte) []byte {
	t.Helper()
	wrapped, err := store.Wrap(t.Context(), key, context)
	if err != nil {
		t.Errorf("Wrap: %v", err)
	}
	return wrapped
}

func unwraps(t *testing.T, store attest.KeyStore, wrapped, context, want []byte) {
	t.Helper()
	if got, err := store.Unwrap(t.Context(), wrapped, context); err != nil || !bytes.Equal(got, want) {
		t.Errorf("Unwrap did not give back the key of %d bytes: error %v", len(want), err)
	}
}

func checkPublicKey(t *testing.T, store, other attest.KeyStore) {
	if _, err := attest.NewKey("contract", store.PublicKey()); err != nil {
		t.Fatal(err)
	}
	if store.PublicKey().Equal(other.PublicKey()) {
		t.Error("two keystores have one public key")
	}
	before := bytes.Clone(store.PublicKey())
	clear(store.PublicKey())
	if !bytes.Equal(before, store.PublicKey()) {
		t.Error("PublicKey hands out the keystore's own memory")
	}
}

func checkSign(t *testing.T, store attest.KeyStore) {
	for _, n := range []int{0, 1, 2, 5, 9, 256, 513} {
		signs(t, store, numbered("message", n))
	}
	signs(t, store, [][]byte{{0}, {0xff, 0xfe}, []byte("twice"), []byte("twice"), bytes.Repeat([]byte{0x80}, maxInput)})
}

func checkWrap(t *testing.T, store attest.KeyStore) {
	for _, size := range []int{1, 32, maxInput} {
		for _, context := range [][]byte{nil, []byte("epoch 1"), bytes.Repeat([]byte{0, 0xff}, 5000)} {
			key := bytes.Repeat([]byte{0xa5}, size)
			wrapped := wrap(t, store, key, context)
			if size > 1 && bytes.Contains(wrapped, key) {
				t.Error("the wrapped key holds the key")
			}
			if bytes.Equal(wrapped, wrap(t, store, key, context)) {
				t.Error("wrapping one key twice gave the same bytes")
			}
			unwraps(t, store, wrapped, context, key)
		}
	}
}

func checkUnwrapRefuses(t *testing.T, store, other attest.KeyStore) {
	key, context := bytes.Repeat([]byte{7}, 32), []byte("epoch 1")
	wrapped := wrap(t, store, key, context)
	if len(wrapped) == 0 {
		t.Fatal("Wrap returned nothing")
	}
	changed := bytes.Clone(wrapped)
	changed[len(changed)/2] ^= 1
	for _, c := range []struct {
		name             string
		store            attest.KeyStore
		wrapped, context []byte
	}{
		{"another context", store, wrapped, []byte("epoch 2")},
		{"no context", store, wrapped, nil},
		{"a changed byte", store, changed, context},
		{"half the bytes", store, wrapped[:len(wrapped)/2], context},
		{"no bytes", store, nil, context},
		{"another keystore", other, wrapped, context},
	} {
		if got, err := c.store.Unwrap(t.Context(), c.wrapped, c.context); err == nil || got != nil {
			t.Errorf("Unwrap with %s returned %d bytes and error %v", c.name, len(got), err)
		}
	}
	unwraps(t, store, wrapped, context, key)
}

func checkCancel(t *testing.T, store attest.KeyStore) {
	key := []byte("a data key")
	wrapped := wrap(t, store, key, nil)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if sigs, err := store.Sign(ctx, numbered("late", 20)); !errors.Is(err, context.Canceled) || sigs != nil {
		t.Errorf("cancelled Sign returned %d signatures and error %v", len(sigs), err)
	}
	if _, err := store.Wrap(ctx, key, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled Wrap returned error %v", err)
	}
	if _, err := store.Unwrap(ctx, wrapped, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled Unwrap returned error %v", err)
	}
	signs(t, store, numbered("afterwards", 3))
}

func checkConcurrent(t *testing.T, store attest.KeyStore) {
	var callers sync.WaitGroup
	for _, own := range numbered("caller", 16) {
		callers.Go(func() {
			signs(t, store, numbered(string(own), 10))
			unwraps(t, store, wrap(t, store, own, own), own, own)
		})
	}
	callers.Wait()
}

func checkURI(t *testing.T, store attest.KeyStore, adapter Adapter) {
	if adapter.Reopen == nil {
		if store.URI() != "" {
			t.Errorf("a key that cannot be reopened has the URI %q", store.URI())
		}
		return
	}
	again := closing(t, adapter.Reopen(t, store.URI()))
	if !again.PublicKey().Equal(store.PublicKey()) || again.URI() != store.URI() {
		t.Errorf("%q reopened as another key, %q", store.URI(), again.URI())
	}
	key := []byte("a data key")
	unwraps(t, again, wrap(t, store, key, nil), nil, key)
	signs(t, again, numbered("reopened", 2))
}
