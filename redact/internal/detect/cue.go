package detect

import (
	"bytes"
	"strings"
	"sync"
)

// A cue is what the words around a number say it is.
type cue uint8

const (
	noCue cue = iota
	phoneCue
	contactCue // suggests a phone number, but is common in other senses
	placeCue   // "Office: ", a phone cue only right beside the number
	cardCue
	ssnCue
	versionCue
	otherCue // an id, an amount or a time
)

var cueWords = sync.OnceValue(func() map[string]cue {
	words := map[string]cue{}
	for c, list := range map[cue]string{
		phoneCue: "phone phones phoned telephone tel tels ph mobile mob cell cellphone fax telefax landline hotline helpline " +
			"whatsapp sms msisdn dial dialed dialled voicemail phonenumber telefon telefono telefone telefoon telefonnummer " +
			"telefonu tlf tfno handy mobil celular cellulare gsm puhelin téléphone tél teléfono móvil телефон телефону тел هاتف τηλέφωνο",
		contactCue: "call calls called calling caller callback ring rang reach reached reachable contact contacted text texted " +
			"texts message messages answer answering number numbers nummer numero número numéro " +
			"appelez appeler llame llamar llámame anrufen rufen erreichbar ligue chiama",
		placeCue:   "office home work desk direct",
		cardCue:    "card cards cc ccn credit debit visa mastercard amex maestro discover jcb diners unionpay pan creditcard cardnumber karte kreditkarte carte tarjeta carta cartão карта карты",
		ssnCue:     "ssn ssns ss social itin tin taxpayer",
		versionCue: "version versions ver v build release firmware section oid chrome",
		otherCue: "id ids uuid order invoice account acct license licence passport ticket tracking serial reference ref " +
			"zip postcode isbn sku transaction confirmation case policy routing timestamp time created updated date at " +
			"seed count total amount price balance size bytes tokens ms ns nano prime random sum result index hash",
	} {
		for w := range strings.FieldsSeq(list) {
			words[w] = c
		}
	}
	return words
})

// unspacedCues are found anywhere in a run of letters.
var unspacedCues = []struct {
	word string
	cue  cue
}{
	{"电话", phoneCue}, {"電話", phoneCue}, {"手机", phoneCue}, {"手機", phoneCue}, {"携帯", phoneCue},
	{"전화", phoneCue}, {"휴대폰", phoneCue}, {"卡号", cardCue}, {"カード", cardCue}, {"카드", cardCue},
}

func cueOf(w []byte) cue {
	var buffer [24]byte
	if Classify(w)&NonASCII != 0 {
		for _, u := range unspacedCues {
			if bytes.Contains(w, []byte(u.word)) {
				return u.cue
			}
		}
		return cueWords()[string(bytes.ToLower(w))]
	}
	folded := buffer[:0]
	for _, c := range w[:min(len(w), len(buffer))] {
		folded = append(folded, toLower(c))
	}
	return cueWords()[string(folded)]
}

// wordBefore returns the last word that ends at or before i and after stop.
// camelCase counts as two words.
func wordBefore(text []byte, i, stop int) (start, end int) {
	for end = i; end > stop && !is(text, end-1, letter|NonASCII); {
		end--
	}
	for start = end; start > stop && is(text, start-1, letter|NonASCII); {
		start--
		if is(text, start, upper) && is(text, start-1, lower) && !hasFold(text, start-5, "whatsapp") {
			break
		}
	}
	return start, end
}

// cueBefore reads back a few words from i. The nearest cue wins, except that a
// vague one yields to a clear one before it: "order number", "card number".
func cueBefore(text []byte, i int) cue {
	const maxWords, maxBytes = 7, 72
	vague, stop := noCue, max(0, i-maxBytes)
	for n, vagueAt := 0, 0; n < maxWords; n++ {
		start, end := wordBefore(text, i, stop)
		if start == end || hasFold(text, start-1, "[pii_") {
			break
		}
		i = start
		w := text[start:end]
		switch c := cueOf(w); {
		case c == noCue, hasFold(text, start-5, "[pii_"):
		case c == otherCue && len(w) == 2 && hasFold(w, 0, "at") && !is(text, start-1, word): // "call me at", not created_at
		case c == placeCue || c == versionCue:
			if n == 0 && c == placeCue {
				return phoneCue
			} else if n == 0 {
				return c
			}
		case c == contactCue:
			if vague == noCue {
				vague, vagueAt = c, n
			}
		case c == otherCue && vague != noCue && n > vagueAt+1:
			return vague
		default:
			return c
		}
	}
	return vague
}

// cueAfter reads a label that follows a number, as in "555 0142 (mobile)".
func cueAfter(text []byte, i int) cue {
	for n := 0; n < 2 && strings.IndexByte(" -(", at(text, i)) >= 0; n++ {
		i++
	}
	for _, link := range [...]string{"is my ", "is her ", "is his ", "is our ", "is the "} {
		if hasFold(text, i, link) {
			i += len(link)
			if c := cueOf(text[i:skip(text[:min(len(text), i+16)], i, letter)]); c != otherCue {
				return c
			}
		}
	}
	end := skip(text[:min(len(text), i+16)], i, letter)
	c := cueOf(text[i:end])
	if (c == phoneCue || c == placeCue) && at(text, end) != ':' && (at(text, end) != ' ' || !is(text, end+1, letter)) {
		return phoneCue
	}
	return noCue
}

// fieldCue is the cue in the name of a JSON member. A bare "number" or
// "message" names too many things to count.
func fieldCue(field []byte) cue {
	c := cueBefore(field, len(field))
	if c == contactCue && !hasFold(field, 0, "contact") && !hasFold(field, 0, "caller") && !hasFold(field, 0, "callback") {
		return noCue
	}
	return c
}
