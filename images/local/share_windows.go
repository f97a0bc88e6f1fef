package local

import (
	"errors"
	"os"
)

func share(string) (*os.File, error) { return nil, errors.ErrUnsupported }
