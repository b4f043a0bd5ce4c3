// Package attest holds the keys of a ledger and the trust of its verifiers.
//
// A writer signs through a [KeyStore]. [CreateFile] and [OpenFile] keep the
// key in a local file; the packages attest/vault and attest/awskms keep it off
// the host, and attest/attesttest checks any other adapter.
//
// A verifier needs no keystore. It holds a [Trust]: public [Key] values, their
// revocations, and the outside parties whose word on time it accepts.
// Verification reads no clock, disk or network.
package attest

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"os"
	"path/filepath"
)

// A KeyStore holds one Ed25519 signing key and one key that wraps data keys.
//
// Its methods are safe for concurrent use. A call that fails returns nothing
// and leaves the KeyStore usable, so the caller may try again once the cause
// is gone. An adapter that holds resources also implements [io.Closer].
type KeyStore interface {
	// PublicKey returns the signing key's public half, which is pinned when
	// the KeyStore is opened.
	PublicKey() ed25519.PublicKey

	// URI reopens exactly this key. It holds no secret, and is empty for a
	// key that cannot be reopened.
	URI() string

	// Sign returns a pure Ed25519 signature for each message, in order. Every
	// adapter takes messages of 1 to 4,096 bytes. One that signs remotely
	// verifies each signature before returning it.
	Sign(ctx context.Context, messages [][]byte) ([][]byte, error)

	// Wrap encrypts a key of 1 to 4,096 bytes and binds it to context, which
	// is not secret and is not stored in the result.
	Wrap(ctx context.Context, key, context []byte) ([]byte, error)

	// Unwrap reverses Wrap. It fails if wrapped or context has changed.
	Unwrap(ctx context.Context, wrapped, context []byte) ([]byte, error)
}

// Home returns the directory for private keys and remembered public keys:
// $LEDGERCTL_HOME, or else "ledgerctl" in the user's configuration directory.
// It does not create the directory.
func Home() (string, error) {
	if home := os.Getenv("LEDGERCTL_HOME"); home != "" {
		return filepath.Abs(home)
	}
	config, err := os.UserConfigDir()
	if err != nil {
		return "", fmt.Errorf("no place to keep keys (%w): set LEDGERCTL_HOME to a private directory", err)
	}
	return filepath.Join(config, "ledgerctl"), nil
}
