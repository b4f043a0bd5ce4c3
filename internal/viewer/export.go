package viewer

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/ledgerctl/ledgerctl/export"
	"github.com/ledgerctl/ledgerctl/internal/access"
	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/ledger"
)

func (v *visit) exportForm() error {
	v.renderExport(http.StatusOK, "")
	return nil
}

func (v *visit) renderExport(status int, problem string) {
	form := v.r.Form
	payloads := []string{export.PayloadsNone}
	if v.who.Can(access.ReadPayloads) {
		payloads = append(payloads, export.PayloadsScrubbed, export.PayloadsFull)
	}
	v.render(status, "export", "Export", struct {
		Tenant, Problem    string
		Form               url.Values
		Payloads, Profiles []string
	}{v.tenant, problem, form, payloads, export.Profiles()})
}

func (v *visit) exportRequest() (request export.Request, err error) {
	field := func(name string) string { return strings.TrimSpace(v.r.Form.Get(name)) }
	request = export.Request{
		Tenant: v.tenant, Session: field("session"), Payloads: cmp.Or(field("payloads"), export.PayloadsNone), Profile: field("profile"),
		Reason: ledger.Reason{Actor: v.who.ID, Text: field("reason")},
	}
	if request.Tenant == "" {
		return request, fault.Refused("Name the tenant to export.")
	}
	if request.Payloads != export.PayloadsNone {
		if err := v.who.Need(access.ReadPayloads); err != nil {
			return request, err
		}
	}
	request.From, request.To, err = parseDays(v.r.Form)
	return request, err
}

func (v *visit) export() error {
	request, err := v.exportRequest()
	out := &bundleWriter{visit: v}
	if err == nil {
		_, err = export.Write(v.ctx(), out, v.ledger, request, export.Options{})
	}
	switch {
	case err != nil && out.started:
		v.explain(err)
		// A download that ended normally would look whole.
		panic(http.ErrAbortHandler)
	case errors.Is(err, ledger.ErrRefused) && !errors.Is(err, access.ErrForbidden):
		v.renderExport(http.StatusBadRequest, err.Error())
		return nil
	}
	return err
}

// bundleWriter turns the response into a download at the first byte, so that a
// refusal can still be a page.
type bundleWriter struct {
	*visit
	started bool
}

func (b *bundleWriter) Write(p []byte) (int, error) {
	if !b.started {
		b.started = true
		b.attach("export-"+time.Now().UTC().Format("20060102-150405")+".zip", "application/zip")
	}
	return b.w.Write(p)
}
