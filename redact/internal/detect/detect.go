// Package detect finds credentials and personal data in decoded text.
package detect

import "regexp"

// The kinds of value.
const (
	Secret = "secret"
	Email  = "email"
)

// A Match is a value's place in the text.
type Match struct {
	Start, End int
	Kind       string
}

var pattern = regexp.MustCompile(`\b(sk-[\w-]{20,}|AKIA[A-Z0-9]{16}|gh[pousr]_\w{30,})|[\w.+-]+@[\w.-]+\.[a-zA-Z]{2,}`)

// First finds keys and, if personal is set, e-mail addresses.
func First(text []byte, personal bool) (found []Match) {
	for _, m := range pattern.FindAllSubmatchIndex(text, -1) {
		if m[2] >= 0 {
			found = append(found, Match{m[0], m[1], Secret})
		} else if personal {
			found = append(found, Match{m[0], m[1], Email})
		}
	}
	return found
}

// InID returns the kind of the first value in id, or "".
func InID(id string) string {
	for _, m := range First([]byte(id), true) {
		return m.Kind
	}
	return ""
}
