// Package userdir names the folders that Sandform keeps outside a project.
package userdir

import (
	"fmt"
	"os"
	"path/filepath"
)

// MachineConfig holds the policies of every user of the machine.
const MachineConfig = "/etc/sandform"

// Cache returns the folder for what can be made again. It may not exist.
func Cache() (string, error) {
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("there is no cache folder: %w", err)
	}
	return filepath.Join(dir, "sandform"), nil
}

// Config returns the folder of the user's own policies, or "" with no home.
func Config() string { return under("XDG_CONFIG_HOME", ".config") }

// State returns the folder for records kept on this machine, or "" with no home.
func State() string { return under("XDG_STATE_HOME", ".local/state") }

func under(variable, inHome string) string {
	if dir := os.Getenv(variable); filepath.IsAbs(dir) {
		return filepath.Join(dir, "sandform")
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	return filepath.Join(home, inHome, "sandform")
}
