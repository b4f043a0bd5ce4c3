package detect

import (
	"bytes"
	"strings"

	"github.com/nyaruka/phonenumbers"
)

const (
	minPhoneDigits = 6
	maxPhoneDigits = 15
)

// trunkCountries are the calling codes tried for a national number with a
// leading zero that nothing else marks as a phone number.
var trunkCountries = []int32{44, 33, 49, 61, 81, 91, 31, 41, 32, 46, 39, 27, 82, 86, 90}

// phone returns the end of a phone number, before any extension, or 0. With a
// country code the numbering plan decides. Without one almost any digits are
// valid somewhere, so it takes a telling shape or a cue.
func (n *number) phone() int {
	if len(n.digits) < minPhoneDigits {
		return 0
	}
	if end := n.international(); end > 0 {
		return end
	}
	if end := n.northAmerican(); end > 0 {
		return end
	}
	count := n.phoneGroups()
	if count == 0 || n.followsNumber() || n.isDate() || n.isAmount(count) || n.isOutline(count) {
		return 0
	}
	last := n.groups[count-1]
	switch c := n.cue(); {
	case c == phoneCue,
		c == contactCue && n.isDialable(count),
		c != otherCue && c != versionCue && count == len(n.groups) && n.looksNational():
		return last.end
	}
	return 0
}

func (n *number) phoneEndsAt(count int) bool {
	end := n.groups[count-1].end
	if at(n.text, end) == ':' && is(n.text, end+1, digit) {
		return false
	}
	return n.endsAt(count) || extensionEnd(n.text, end) > end
}

// phoneGroups is the most groups that can make one phone number.
func (n *number) phoneGroups() int {
	for count := len(n.groups); count > 0; count-- {
		total := n.groups[count-1].total
		if total < minPhoneDigits {
			break
		}
		// A second number or a remark may follow, after a slash or in brackets.
		whole := count == len(n.groups) || total >= 8 && (n.groups[count].sep == '/' || n.groups[count].sep == '(')
		if total <= maxPhoneDigits && (whole || len(n.digits) > maxPhoneDigits && total <= 11 || !n.phoneEndsAt(count+1)) && n.phoneEndsAt(count) {
			return count
		}
	}
	return 0
}

func (n *number) international() int {
	exit := 0
	switch {
	case n.plus:
	case n.followsNumber():
		return 0
	case bytes.HasPrefix(n.digits, []byte("00")):
		exit = 2
	case bytes.HasPrefix(n.digits, []byte("011")):
		exit = 3
	default:
		return 0
	}
	country, national := callingCode(n.digits, exit)
	if country == 0 {
		return 0
	}
	possible := 0
	for count := len(n.groups); count > 0; count-- {
		last := n.groups[count-1]
		if last.total-exit < 7 {
			break
		}
		if last.total-exit > maxPhoneDigits+1 || !n.phoneEndsAt(count) {
			continue
		}
		decimal := count == 2 && last.sep == '.'
		if decimal && n.groups[0].total != national || !n.plus && count == 1 && n.cue() == otherCue {
			continue
		}
		// A trunk zero may be kept, as in +44 (0)20, or be part of the number, as in Italy.
		digits := n.digits[national:last.total]
		for _, d := range [][]byte{bytes.TrimPrefix(digits, []byte("0")), digits} {
			parsed := phoneNumber(country, d)
			if phonenumbers.IsPossibleNumberWithReason(parsed) != phonenumbers.IS_POSSIBLE {
				continue
			}
			if phonenumbers.IsValidNumber(parsed) {
				return last.end
			}
			if possible == 0 && !decimal && (n.plus && last.total >= 10 || count >= 3) {
				possible = last.end
			}
		}
	}
	return possible
}

// callingCode reads the country code at digits[from:], and returns where it ends.
func callingCode(digits []byte, from int) (country int32, end int) {
	for end = from + 1; end <= min(from+3, len(digits)) && digits[from] != '0'; end++ {
		if code := atoi(digits[from:end]); phonenumbers.GetRegionCodeForCountryCode(code) != phonenumbers.UNKNOWN_REGION {
			return int32(code), end
		}
	}
	return 0, 0
}

func phoneNumber(country int32, national []byte) *phonenumbers.PhoneNumber {
	var value uint64
	for _, c := range national {
		value = value*10 + uint64(c-'0')
	}
	leadingZero := at(national, 0) == '0'
	return &phonenumbers.PhoneNumber{CountryCode: &country, NationalNumber: &value, ItalianLeadingZero: &leadingZero}
}

// northAmerican matches 3-3-4, which is a phone number wherever it stands.
func (n *number) northAmerican() int {
	count := 3
	switch {
	case n.shaped(1, 3, 3, 4) && n.digits[0] == '1':
		count = 4
	case n.paren && n.shaped(3, 7):
		count = 2
	case !n.shaped(3, 3, 4):
		return 0
	}
	if !n.phoneEndsAt(count) {
		return 0
	}
	last := n.groups[count-1]
	if last.sep == ' ' && n.groups[count-2].sep != '(' && !n.paren || n.cue() == otherCue {
		if n.followsNumber() || !phonenumbers.IsValidNumber(phoneNumber(1, n.digits[last.total-10:last.total])) {
			return 0
		}
	}
	return last.end
}

// isDialable is the test after a vague cue such as "call" or "number".
func (n *number) isDialable(count int) bool {
	total := n.groups[count-1].total
	switch {
	case count > 1 || n.plus:
		return total >= 7 && !n.isRange()
	case total == 10:
		return n.digits[0] != '1' // Unix time
	case total == 8 || total == 9:
		return n.digits[0] == '0' || !isYear(atoi(n.digits[:4])) && (hasFold(n.text, n.start-4, " at ") || hasFold(n.text, n.start-4, " on "))
	}
	return total == 11
}

// looksNational is the test without any cue.
func (n *number) looksNational() bool {
	count, total := len(n.groups), len(n.digits)
	switch {
	case count < 2 || total < 8 || total > 13:
		return false
	case n.plus:
		return count >= 3 && total >= 10
	case n.paren:
		area := n.groups[0].len()
		return area >= 2 && (area <= 3 || n.digits[0] == '0') && !n.isRange()
	case total == 8:
		return n.shaped(2, 2, 2, 2) && n.joinedBy(count) == '-' && n.digits[0] != '0' && n.phoneEndsAt(count) && !is(n.text, n.groups[count-1].end, dash)
	case n.digits[0] != '0' || n.digits[1] == '0' || n.groups[0].len() < 2 || n.groups[count-1].len() < 2 ||
		total < 10 || count == 2 && n.groups[1].sep == '.' || len(bytes.Trim(n.digits, "01")) == 0:
		return false
	}
	for _, country := range trunkCountries {
		if phonenumbers.IsValidNumber(phoneNumber(country, n.digits[1:])) {
			return true
		}
	}
	return false
}

func isYear(value int) bool { return value >= 1900 && value <= 2099 }

func (n *number) isDate() bool {
	if n.plus || n.paren || len(n.groups) < 3 || n.joinedBy(3) == ' ' || n.joinedBy(3) == 0 ||
		len(n.groups) > 3 && n.groups[3].sep == n.groups[2].sep && n.groups[0].len() != 4 {
		return false
	}
	a, b, c := n.value(0), n.value(1), n.value(2)
	if n.groups[1].len() > 2 || b > 31 {
		return false
	}
	return isYear(a) && b <= 12 && c <= 31 || n.groups[0].len() <= 2 && a <= 31 && min(a, b) <= 12 && (isYear(c) || n.groups[2].len() == 2)
}

// isOutline recognises section numbers, object ids and the end of a time of day.
func (n *number) isOutline(count int) bool {
	singles := 0
	for _, g := range n.groups[1:count] {
		if g.len() == 1 {
			singles++
		}
	}
	return singles >= 2 && !n.plus && n.cue() != phoneCue || at(n.text, n.start-1) == ':' && is(n.text, n.start-2, digit)
}

// isRange recognises "2019-2024" and "1000-5000".
func (n *number) isRange() bool {
	last := len(n.groups) - 1
	if last < 1 || last > 1 && !n.paren {
		return false
	}
	from, to := n.value(last-1), n.value(last)
	return from < to && (isYear(from) && isYear(to) || from%50 == 0 && to%50 == 0)
}

// isAmount recognises decimals, prices and round thousands.
func (n *number) isAmount(count int) bool {
	last := n.groups[count-1]
	return count == 2 && last.sep == '.' && (last.len() != 4 || n.groups[0].len() != 3) ||
		at(n.text, n.start-1) == '$' || at(n.text, last.end) == '%' ||
		at(n.text, n.start-1) == '.' && !is(n.text, n.start-2, letter) ||
		!n.plus && n.digits[0] != '0' && n.groups[0].len() <= 3 && bytes.HasSuffix(n.digits[:last.total], []byte("00000"))
}

// extensionEnd returns the end of an extension such as " ext. 12" at i, or i.
func extensionEnd(text []byte, i int) int {
	label := i
	for n := 0; n < 2 && strings.IndexByte(" ,;", at(text, label)) >= 0; n++ {
		label++
	}
	for _, name := range [...]string{"extension", "extn", "ext", "x"} {
		if !hasFold(text, label, name) {
			continue
		}
		start := label + len(name)
		for n := 0; n < 2 && strings.IndexByte(" .:=", at(text, start)) >= 0; n++ {
			start++
		}
		if end := skip(text[:min(len(text), start+6)], start, digit); end > start && !is(text, end, alnum) {
			return end
		}
	}
	return i
}
