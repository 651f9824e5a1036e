package cli

import (
	"errors"
	"fmt"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"
)

func openAPICommand(describe Describer) *cobra.Command {
	var configFile, adapter, specFile string
	cmd := &cobra.Command{
		Use:   "openapi",
		Short: "Describes a config's limits in OpenAPI",
		Long: `Prints OpenAPI components for the headers and the 429 that a config sends.
With --merge it prints your own OpenAPI 3.0 or 3.1 file, YAML or JSON, with those
added and referenced from every limited operation. It changes no file.`,
		Example: "  caddy x429 openapi --config Caddyfile --merge openapi.yaml > merged.yaml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, _, _, err := caddycmd.LoadConfig(configFile, adapter)
			if err != nil {
				return err
			} else if config == nil {
				return errors.New("there is no Caddyfile here; name a config with --config")
			}
			api, err := describe(config)
			if err != nil {
				return err
			}
			var document []byte
			if specFile == "" {
				document, err = api.OpenAPI()
			} else if document, err = readInput(specFile); err == nil {
				if document, err = api.Merge(document); err != nil {
					err = fmt.Errorf("%s: %w", specFile, err)
				}
			}
			if err == nil {
				_, err = cmd.OutOrStdout().Write(document)
			}
			return err
		},
	}
	f := cmd.Flags()
	f.StringVarP(&configFile, "config", "c", "", "the config `file`; the Caddyfile in this folder by default")
	f.StringVarP(&adapter, "adapter", "a", "", "the config adapter")
	f.StringVar(&specFile, "merge", "", "the OpenAPI `file` to add to, or - for stdin")
	return cmd
}
