package sandform

import (
	"context"
	"errors"

	"github.com/sandform/sandform/plan"
)

// Against compares the configuration at a git ref with the one at HEAD.
func Against(context.Context, Source, string) (*plan.Document, error) {
	return nil, errors.ErrUnsupported
}
