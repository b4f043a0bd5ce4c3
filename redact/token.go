package redact

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"sync"

	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/redact/internal/detect"
)

const (
	secretToken = "[SECRET]"
	keyedPrefix = "[PII_"
	shortDigits = 4
	// longDigits is more than any card number has, so none can pass for a token.
	longDigits = 20
	maxKindLen = 32
)

type tokenizer struct {
	key   []byte
	short bool

	mu sync.Mutex
	// owners holds, for each short token given out, more of its value's MAC.
	// A kind has 65,536 tokens, which bounds it.
	owners map[string][8]byte
}

func newTokenizer(key []byte, short bool) *tokenizer {
	return &tokenizer{key: bytes.Clone(key), short: short, owners: map[string][8]byte{}}
}

func (t *tokenizer) replacement(h hit) (string, error) {
	if h.continued {
		return "", nil
	}
	token, err := t.token(h.kind, h.value)
	if err != nil || !h.bare {
		return token, err
	}
	quote := strings.Repeat(`\`, 1<<h.layers-1) + `"`
	return quote + token + quote, nil
}

func (t *tokenizer) token(kind, value string) (string, error) {
	if kind == detect.Secret {
		return secretToken, nil
	}
	mac := hmac.New(sha256.New, t.key)
	mac.Write([]byte("ledgerctl/token/v1\x00" + kind + "\x00" + value))
	sum := mac.Sum(nil)
	digits := longDigits
	if t.short {
		digits = shortDigits
	}
	token := keyedPrefix + strings.ToUpper(kind) + "_" + hex.EncodeToString(sum[:digits/2]) + "]"
	if t.short && !t.claim(token, [8]byte(sum[len(sum)-8:])) {
		return "", fault.Refused("two different values would both become %s: short tokens suit a few dozen values of a kind; record into a new fixture, which draws a new token key, split the fixture, or use a sealed ledger", token)
	}
	return token, nil
}

func (t *tokenizer) claim(token string, owner [8]byte) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if known, ok := t.owners[token]; ok {
		return known == owner
	}
	t.owners[token] = owner
	return true
}

// FindTokens returns the start and end of each keyed token in text, such as
// [PII_EMAIL_3fa9]. What precedes a token's last underscore is its kind. The
// fixed token of credentials, [SECRET], is not keyed and not returned.
func FindTokens(text []byte) [][2]int {
	return findTokens(text, keyedTokenLen)
}

func findTokens(text []byte, tokenLen func([]byte) int) [][2]int {
	var spans [][2]int
	for at := 0; ; at++ {
		skip := bytes.IndexByte(text[at:], '[')
		if skip < 0 {
			return spans
		}
		at += skip
		if n := tokenLen(text[at:]); n > 0 {
			spans = append(spans, [2]int{at, at + n})
		}
	}
}

// tokenLen is the length of the token that text begins with, or 0.
func tokenLen(text []byte) int {
	if bytes.HasPrefix(text, []byte(secretToken)) {
		return len(secretToken)
	}
	return keyedTokenLen(text)
}

func keyedTokenLen(text []byte) int {
	rest, ok := bytes.CutPrefix(text, []byte(keyedPrefix))
	if !ok {
		return 0
	}
	body, _, closed := bytes.Cut(rest[:min(len(rest), maxKindLen+longDigits+2)], []byte("]"))
	split := bytes.LastIndexByte(body, '_')
	if !closed || split < 1 {
		return 0
	}
	kind, digits := body[:split], body[split+1:]
	if len(digits) != shortDigits && len(digits) != longDigits ||
		len(bytes.TrimLeft(digits, "0123456789abcdef")) > 0 ||
		len(bytes.TrimLeft(kind, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_")) > 0 {
		return 0
	}
	return len(keyedPrefix) + len(body) + 1
}
