// Command manpages writes a man page for each command of a sandform binary. It reads the
// help that the binary prints, so the binary carries nothing for it.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 5 {
		log.Fatal("usage: manpages BINARY DIR VERSION DATE")
	}
	m := manual{binary: os.Args[1], dir: os.Args[2], version: os.Args[3], date: os.Args[4]}
	if err := m.write(context.Background(), []string{"sandform"}); err != nil {
		log.Fatal(err)
	}
}

type manual struct{ binary, dir, version, date string }

// write writes the page of a command, and those of the commands below it.
func (m manual) write(ctx context.Context, command []string) error {
	help, err := exec.CommandContext(ctx, m.binary, slices.Concat(command[1:], []string{"-help"})...).Output()
	if err != nil {
		return fmt.Errorf("%s -help: %w", strings.Join(command, " "), err)
	}
	text, below, err := m.page(command, string(help))
	if err != nil {
		return err
	}
	for _, name := range below {
		if err := m.write(ctx, append(slices.Clip(command), name)); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(m.dir, strings.Join(command, "-")+".1"), []byte(text), 0o644)
}
