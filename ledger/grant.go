package ledger

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/ledgerctl/ledgerctl/chain"
)

func grantMessage(grant []byte) []byte {
	return fmt.Appendf(nil, `{"digest":"%x","type":"ledgerctl/grant/v1"}`, sha256.Sum256(grant))
}

// SignGrant signs a grant of access with the ledger's current key. A server
// opens payloads for whoever holds a grant, so being able to write to the store
// must not be enough to make one.
func (r *Reader) SignGrant(ctx context.Context, grant []byte) ([]byte, error) {
	status, err := r.Status(ctx)
	if err != nil {
		return nil, err
	}
	sigs, err := r.sign(ctx, status.Key, grantMessage(grant))
	if err != nil {
		return nil, err
	}
	return sigs[0], nil
}

// CheckGrant reports whether sig is from [Reader.SignGrant], under any key of
// the ledger's history, so that grants outlive a rotation.
func (r *Reader) CheckGrant(ctx context.Context, grant, sig []byte) (bool, error) {
	status, err := r.Status(ctx)
	message := grantMessage(grant)
	return slices.ContainsFunc(status.Keys, func(p chain.KeyPeriod) bool { return p.Key.Verify(message, sig) }), err
}
