package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/caddyx429/caddy-x429/ticket"
)

func keygenCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "keygen [<file>]",
		Short: "Makes an Ed25519 key",
		Long: `Makes a key to sign tickets or mock receipts with, as PKCS#8 PEM. It goes into
the file, which must not exist yet, or else to stdout. The public key goes to stderr.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := ticket.GenerateKeyFile()
			if err != nil {
				return err
			}
			private, err := ticket.ParsePrivateKey(file)
			if err != nil {
				return err
			}
			if len(args) == 0 {
				_, err = cmd.OutOrStdout().Write(file)
			} else {
				err = create(args[0], file)
			}
			if err == nil {
				cmd.PrintErrln("Public key:", ticket.FormatPublicKey(ticket.NewSigningKey("", private).Public()))
			}
			return err
		},
	}
}

func create(path string, secret []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and may be a key in use; choose another name", path)
	} else if err != nil {
		return err
	}
	_, err = f.Write(secret)
	return errors.Join(err, f.Close())
}
