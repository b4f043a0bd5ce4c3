package fingerprint

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/gowebpki/jcs"
)

// The two-character escapes of canonical form, and what each stands for.
const (
	escapeLetters = `"\bfnrt`
	escapedBytes  = "\"\\\b\f\n\r\t"
)

// plainRun counts the leading bytes that are neither a quote, a backslash nor
// a control character. Prompts are mostly such bytes, so it tests eight at once.
func plainRun(s []byte) int {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	n := 0
	for ; n+8 <= len(s); n += 8 {
		word := binary.LittleEndian.Uint64(s[n:])
		quote, backslash := word^(ones*'"'), word^(ones*'\\')
		if ((word-ones*' ')|(quote-ones)|(backslash-ones))&^word&highBits != 0 {
			break
		}
	}
	for n < len(s) && s[n] >= ' ' && s[n] != '"' && s[n] != '\\' {
		n++
	}
	return n
}

// quoted copies the string that starts at the current byte.
func (c *canonicalizer) quoted() bool {
	start := c.at
	copied := start // src[copied:at] is canonical as it stands
	for c.at++; ; {
		c.at += plainRun(c.src[c.at:])
		rest := c.src[c.at:]
		switch {
		case len(rest) > 0 && rest[0] == '"':
			c.at++
			c.text = append(c.text, c.src[copied:c.at]...)
			return utf8.Valid(c.src[start:c.at])
		case len(rest) < 2 || rest[0] != '\\':
			return false
		case strings.IndexByte(escapeLetters, rest[1]) >= 0:
			c.at += 2
		default:
			r, size := unescape(rest)
			if size == 0 {
				return false
			}
			c.text = appendEscaped(append(c.text, c.src[copied:c.at]...), r)
			c.at += size
			copied = c.at
		}
	}
}

// unescape reads `\/`, `\uXXXX` or a surrogate pair. Size 0 means none of them.
func unescape(s []byte) (r rune, size int) {
	if s[1] == '/' {
		return '/', 2
	}
	first, ok := codeUnit(s)
	if !ok {
		return 0, 0
	}
	if !utf16.IsSurrogate(first) {
		return first, 6
	}
	second, _ := codeUnit(s[6:])
	if r = utf16.DecodeRune(first, second); r == utf8.RuneError {
		return 0, 0
	}
	return r, 12
}

func codeUnit(s []byte) (rune, bool) {
	if len(s) < 6 || s[0] != '\\' || s[1] != 'u' {
		return 0, false
	}
	var unit [2]byte
	if _, err := hex.Decode(unit[:], s[2:6]); err != nil {
		return 0, false
	}
	return rune(binary.BigEndian.Uint16(unit[:])), true
}

func appendEscaped(dst []byte, r rune) []byte {
	if i := strings.IndexRune(escapedBytes, r); i >= 0 {
		return append(dst, '\\', escapeLetters[i])
	}
	if r < ' ' {
		return hex.AppendEncode(append(dst, `\u00`...), []byte{byte(r)})
	}
	return utf8.AppendRune(dst, r)
}

// appendUnescaped decodes the inside of a string that is in canonical form.
func appendUnescaped(dst, s []byte) []byte {
	for {
		i := bytes.IndexByte(s, '\\')
		if i < 0 {
			return append(dst, s...)
		}
		dst = append(dst, s[:i]...)
		if r, ok := codeUnit(s[i:]); ok {
			dst, s = append(dst, byte(r)), s[i+6:]
		} else {
			dst, s = append(dst, escapedBytes[strings.IndexByte(escapeLetters, s[i+1])]), s[i+2:]
		}
	}
}

func (c *canonicalizer) skipOneOf(set string) bool {
	if c.at == len(c.src) || strings.IndexByte(set, c.src[c.at]) < 0 {
		return false
	}
	c.at++
	return true
}

func (c *canonicalizer) skipDigits() bool {
	start := c.at
	for c.at < len(c.src) && c.src[c.at]-'0' <= 9 {
		c.at++
	}
	return c.at > start
}

func (c *canonicalizer) number() bool {
	start := c.at
	c.skipOneOf("-")
	if !c.skipOneOf("0") && !c.skipDigits() {
		return false
	}
	integerEnd := c.at
	if c.skipOneOf(".") && !c.skipDigits() {
		return false
	}
	if c.skipOneOf("eE") {
		c.skipOneOf("+-")
		if !c.skipDigits() {
			return false
		}
	}
	written := c.src[start:c.at]
	const alwaysExact = 15 // digits that any float64 holds
	if c.at == integerEnd && len(written) <= alwaysExact && string(written) != "-0" {
		c.text = append(c.text, written...)
		return true
	}
	value, err := strconv.ParseFloat(string(written), 64)
	if err != nil {
		return false
	}
	shortest, err := jcs.NumberToJSON(value)
	if err != nil {
		return false
	}
	// The two are within a rounding of each other, so equal digits mean equal values.
	if shortest != string(written) && significantDigits(shortest) != significantDigits(string(written)) {
		c.rounded = true
	}
	c.text = append(c.text, shortest...)
	return true
}

func significantDigits(number string) string {
	if i := strings.IndexAny(number, "eE"); i >= 0 {
		number = number[:i]
	}
	return strings.Replace(strings.Trim(number, "-0."), ".", "", 1)
}
