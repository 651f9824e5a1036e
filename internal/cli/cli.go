// Package cli is the commands under `caddy x429`.
package cli

import (
	"github.com/spf13/cobra"

	"github.com/caddyx429/caddy-x429/discovery"
)

// A Describer returns the limits in a JSON config.
type Describer func(config []byte) (discovery.API, error)

// AddTo adds the commands to parent.
func AddTo(parent *cobra.Command, describe Describer) {
	parent.AddCommand(keygenCommand(), getCommand(), inspectCommand(), mockCommand(), statusCommand(), resetCommand(), openAPICommand(describe))
}
