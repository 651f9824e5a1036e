package x429

import (
	"encoding/json"
	"errors"

	"github.com/caddyserver/caddy/v2"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddyx429/caddy-x429/discovery"
	"github.com/caddyx429/caddy-x429/internal/cli"
)

func init() {
	caddycmd.RegisterCommand(caddycmd.Command{
		Name:      "x429",
		Short:     "Commands for the x429 rate limiter and its tickets",
		CobraFunc: func(cmd *cobra.Command) { cli.AddTo(cmd, describeConfig) },
	})
}

// describeConfig provisions the HTTP routes of a JSON config, and starts nothing.
// It leaves out the rest, so that it needs no keys, store or log files.
func describeConfig(config []byte) (discovery.API, error) {
	var whole caddy.Config
	if err := json.Unmarshal(config, &whole); err != nil {
		return discovery.API{}, err
	}
	delete(whole.AppsRaw, "x429")
	whole.Logging = &caddy.Logging{Logs: map[string]*caddy.CustomLog{"default": {BaseLog: caddy.BaseLog{Level: "ERROR"}}}}
	ctx, err := caddy.ProvisionContext(&whole)
	if err != nil {
		return discovery.API{}, err
	}
	module, err := ctx.AppIfConfigured("x429")
	if err != nil {
		return discovery.API{}, errors.New("the config has no x429 limits")
	}
	return module.(*App).gate.Describe(), nil
}
