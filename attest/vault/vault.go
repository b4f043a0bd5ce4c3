// Package vault is an [attest.KeyStore] on HashiCorp Vault's Transit engine.
// The private keys never leave Vault.
//
// A URI has the form
//
//	vault://MOUNT/KEY?wrap=KEY[&version=N][&namespace=PATH]
//
// and names an ed25519 key and, in the same mount, a symmetric key that wraps
// data keys. Both must exist. The signing key's version is pinned when the
// store is opened, so rotating it inside Vault changes nothing until the ledger
// is rotated too.
package vault

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/vault/api"
	"golang.org/x/sync/errgroup"

	"github.com/ledgerctl/ledgerctl/attest"
)

// Several modest requests let Vault sign on several cores while we verify, and
// stay far below its limits of 10,000 items and 32 MiB.
const (
	smallestBatch    = 128
	largestBatch     = 512
	parallelRequests = 4
)

// aeadTypes are the key types that bind associated data.
var aeadTypes = []string{"aes256-gcm96", "aes128-gcm96", "chacha20-poly1305"}

type store struct {
	client *api.Client
	at     location
	key    attest.Key
	token  *managedToken // nil when the caller looks after the token
}

// Open connects as the standard VAULT_* variables say. The token is the content
// of the file named by VAULT_TOKEN_FILE, or else VAULT_TOKEN, or else the
// content of ~/.vault-token. A file is read again for every request, so Vault
// Agent may replace it. The token is renewed in the background until the store,
// an [io.Closer], is closed.
func Open(ctx context.Context, uri string) (attest.KeyStore, error) {
	at, err := parseURI(uri)
	if err != nil {
		return nil, err
	}
	client, err := api.NewClient(nil)
	if err != nil {
		return nil, fmt.Errorf("reading the VAULT_* settings: %w", err)
	}
	s := newStore(client, at)
	if s.token, err = findToken(s.client); err != nil {
		return nil, err
	}
	if err := s.pin(ctx); err != nil {
		return nil, err
	}
	s.token.startRenewing()
	return s, nil
}

// New is [Open] for a program that has logged in already. The caller keeps the
// client's token valid; a token set on it later is used from then on.
func New(ctx context.Context, client *api.Client, uri string) (attest.KeyStore, error) {
	at, err := parseURI(uri)
	if err != nil {
		return nil, err
	}
	s := newStore(client, at)
	if err := s.pin(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

func newStore(client *api.Client, at location) *store {
	if at.namespace == "" {
		at.namespace = strings.Trim(client.Namespace(), "/")
	}
	return &store{client: client, at: at}
}

// call reads path when request is nil, and otherwise writes to it.
func (s *store) call(ctx context.Context, path string, request map[string]any, reply any) error {
	if s.token != nil {
		s.token.reread()
	}
	client := s.client.WithNamespace(s.at.namespace)
	// VAULT_WRAP_TTL would turn every answer into a wrapping token.
	client.SetWrappingLookupFunc(func(_, _ string) string { return "" })
	path = s.at.mount + "/" + path

	var secret *api.Secret
	var err error
	if request == nil {
		secret, err = client.Logical().ReadWithContext(ctx, path)
	} else {
		secret, err = client.Logical().WriteWithContext(ctx, path, request)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err == nil && (secret == nil || secret.Data == nil) {
		err = errNotFound
	}
	if err != nil {
		return s.explain(path, err)
	}
	data, err := json.Marshal(secret.Data)
	if err == nil {
		err = json.Unmarshal(data, reply)
	}
	if err != nil {
		return s.explain(path, fmt.Errorf("%w: %w", errNotTransit, err))
	}
	return nil
}

type keyInfo struct {
	Type          string                     `json:"type"`
	Derived       bool                       `json:"derived"`
	LatestVersion int                        `json:"latest_version"`
	MinDecryption int                        `json:"min_decryption_version"`
	Versions      map[string]json.RawMessage `json:"keys"`
}

func (s *store) readKey(ctx context.Context, name string, types ...string) (keyInfo, error) {
	var info keyInfo
	if err := s.call(ctx, "keys/"+name, nil, &info); err != nil {
		if errors.Is(err, errNotFound) {
			err = fmt.Errorf("%w: check the mount and namespace, or create it with `vault write %s/keys/%s type=%s`", err, s.at.mount, name, types[0])
		}
		return info, err
	}
	if !slices.Contains(types, info.Type) {
		return info, fmt.Errorf("the Vault key %s/%s has type %q: name a key created with type=%s", s.at.mount, name, info.Type, types[0])
	}
	if info.Derived {
		return info, fmt.Errorf("the Vault key %s/%s is derived: name a key created without derived=true", s.at.mount, name)
	}
	return info, nil
}

// pin checks both keys and fixes the version and public key that will sign.
func (s *store) pin(ctx context.Context) error {
	info, err := s.readKey(ctx, s.at.key, "ed25519")
	if err != nil {
		return err
	}
	if s.at.version == 0 {
		s.at.version = info.LatestVersion
	}
	if s.at.version < info.MinDecryption {
		return fmt.Errorf("version %d of the Vault key %s/%s is hidden by min_decryption_version=%d: %s",
			s.at.version, s.at.mount, s.at.key, info.MinDecryption, retiredVersionRemedy)
	}
	var version struct {
		PublicKey []byte `json:"public_key"`
	}
	if err := json.Unmarshal(info.Versions[strconv.Itoa(s.at.version)], &version); err != nil {
		return fmt.Errorf("the Vault key %s/%s has no version %d: the latest is %d", s.at.mount, s.at.key, s.at.version, info.LatestVersion)
	}
	if s.key, err = attest.NewKey("vault", version.PublicKey); err != nil {
		return fmt.Errorf("the Vault key %s/%s has an unusable public key", s.at.mount, s.at.key)
	}
	_, err = s.readKey(ctx, s.at.wrapKey, aeadTypes...)
	return err
}

func (s *store) PublicKey() ed25519.PublicKey { return s.key.PublicKey() }
func (s *store) URI() string                  { return s.at.String() }

// Close stops renewing the token. It does not revoke it.
func (s *store) Close() error {
	if s.token != nil {
		s.token.stopRenewing()
	}
	return nil
}

func (s *store) Sign(ctx context.Context, messages [][]byte) ([][]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	sigs := make([][]byte, len(messages))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	batch := min(max((len(messages)+parallelRequests-1)/parallelRequests, smallestBatch), largestBatch)
	for start := 0; start < len(messages); start += batch {
		end := min(start+batch, len(messages))
		group.Go(func() error { return s.signBatch(ctx, sigs[start:end], messages[start:end]) })
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return sigs, nil
}

func (s *store) signBatch(ctx context.Context, sigs, messages [][]byte) error {
	type item struct {
		Input string `json:"input"`
	}
	items := make([]item, len(messages))
	for i, message := range messages {
		items[i].Input = base64.StdEncoding.EncodeToString(message)
	}
	var reply struct {
		Results []struct {
			Signature string `json:"signature"`
			Error     string `json:"error"`
		} `json:"batch_results"`
	}
	// Vault ignores a key_version inside an item, and signs with the latest.
	request := map[string]any{"batch_input": items, "key_version": s.at.version}
	if err := s.call(ctx, "sign/"+s.at.key, request, &reply); err != nil {
		return err
	}
	path := s.at.mount + "/sign/" + s.at.key
	if len(reply.Results) != len(messages) {
		return s.explain(path, fmt.Errorf("%w: %d results for %d messages", errNotTransit, len(reply.Results), len(messages)))
	}
	prefix := fmt.Sprintf("vault:v%d:", s.at.version)
	for i, result := range reply.Results {
		// The HTTP status is 200 even when every item failed.
		if result.Error != "" {
			return s.explain(path, &api.ResponseError{StatusCode: 200, Errors: []string{result.Error}})
		}
		// What does not decode, or has another version, fails to verify below.
		sigs[i], _ = base64.StdEncoding.DecodeString(strings.TrimPrefix(result.Signature, prefix))
	}
	if bad := s.key.VerifyBatch(messages, sigs); len(bad) > 0 {
		return s.explain(path, errBadSignature)
	}
	return nil
}

// Wrap uses encrypt, because datakey ignores associated data.
func (s *store) Wrap(ctx context.Context, key, context []byte) ([]byte, error) {
	var reply struct {
		Ciphertext string `json:"ciphertext"`
	}
	err := s.call(ctx, "encrypt/"+s.at.wrapKey, map[string]any{
		"plaintext":       key,
		"associated_data": base64.StdEncoding.EncodeToString(context),
		// If the key has been deleted, Vault would silently make a new one of
		// this type. It cannot make this one.
		"type": noSuchKeyType,
	}, &reply)
	if err != nil {
		return nil, err
	}
	if !strings.HasPrefix(reply.Ciphertext, "vault:v") {
		return nil, s.explain(s.at.mount+"/encrypt/"+s.at.wrapKey, errNotTransit)
	}
	return []byte(reply.Ciphertext), nil
}

func (s *store) Unwrap(ctx context.Context, wrapped, context []byte) ([]byte, error) {
	var reply struct {
		Plaintext []byte `json:"plaintext"`
	}
	err := s.call(ctx, "decrypt/"+s.at.wrapKey, map[string]any{
		"ciphertext":      string(wrapped),
		"associated_data": base64.StdEncoding.EncodeToString(context),
	}, &reply)
	if err != nil {
		return nil, err
	}
	if len(reply.Plaintext) == 0 {
		return nil, s.explain(s.at.mount+"/decrypt/"+s.at.wrapKey, errNotTransit)
	}
	return reply.Plaintext, nil
}
