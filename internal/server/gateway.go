package server

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ledgerctl/ledgerctl/internal/access"
	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/internal/recorder"
	"github.com/ledgerctl/ledgerctl/ledger"
)

const (
	tokenHeader  = "Ledger-Token"
	tenantHeader = "Ledger-Tenant"
)

// finishFor is how long a finished call's row waits for a store that is down.
const finishFor = 2 * time.Minute

func (s *Server) newRecorder() *recorder.Recorder {
	return recorder.New(recorder.Config{
		Ledgers: recorder.Into(s.ledger), Upstreams: s.config.Upstreams, RetryFor: finishFor,
		OnRow: func(call ledger.Call, _ ledger.Ack) { s.metrics.gatewayCalls.WithLabelValues(call.Outcome).Inc() },
		OnError: func(err error) {
			if !errors.Is(err, ledger.ErrRefused) {
				s.metrics.gatewayFailures.Inc()
				s.log.Error("a gateway call could not be recorded", "error", err.Error())
			}
		},
	})
}

func (s *Server) gateway(c *call) error {
	if s.recorder == nil {
		return fmt.Errorf("the gateway is %w: start the server with --gateway or --upstream", ledger.ErrNotFound)
	}
	header := c.r.Header
	if len(header[tenantHeader]) > 1 {
		return fault.Refused("send one %s header", tenantHeader)
	}
	if header.Get(tenantHeader) == "" && len(c.who.Tenants) == 1 {
		header.Set(tenantHeader, c.who.Tenants[0])
	}
	if err := c.who.NeedTenant(header.Get(tenantHeader)); err != nil {
		return err
	}
	// No credential of ours may reach a provider.
	header.Del(tokenHeader)
	header["Cookie"] = slices.DeleteFunc(header["Cookie"], func(line string) bool { return strings.Contains(line, access.CookieName+"=") })
	if len(header["Cookie"]) == 0 {
		header.Del("Cookie")
	}
	http.StripPrefix("/gateway", s.recorder).ServeHTTP(c.w, c.r)
	return nil
}
