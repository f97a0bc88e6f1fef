//go:build unix && !linux

package js

func populate([]byte, int, int) {}
