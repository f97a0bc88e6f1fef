package approval

import (
	"context"

	"github.com/sandform/sandform/internal/textfile"
	"github.com/sandform/sandform/schema"
)

// CheckSigner says why a rule would not accept the signature of an approval that Sign has written.
func CheckSigner(ctx context.Context, path string, rule *schema.Approval) error {
	text, err := textfile.Read(path)
	if err == nil {
		_, _, err = verify(ctx, string(text), path+".sig", rule)
	}
	return err
}
