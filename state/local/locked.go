package local

import (
	"context"
	"os"

	"github.com/gofrs/flock"
)

// Locked implements sandbox.LockReader.
func (s State) Locked(context.Context) (bool, error) {
	file := flock.New(s.apart("locks"), flock.SetFlag(os.O_RDONLY))
	defer file.Close()
	free, err := file.TryRLock()
	return err == nil && !free, UnlessMissing(err)
}
