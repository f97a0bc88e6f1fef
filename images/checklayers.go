package images

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
)

// CheckLayers fails unless a docker-archive's layers are those that its configuration, and so its ID, names.
func CheckLayers(ctx context.Context, archive *io.SectionReader) error {
	image, err := readArchive(archive, io.NopCloser(nil))
	if err != nil {
		return err
	}
	config, err := image.configFile()
	if err != nil {
		return err
	}
	for i, diffID := range config.RootFS.DiffIDs {
		hash := sha256.New()
		if err := copyFrom(interruptible(ctx, hash), image.layers[i]); err != nil {
			return err
		}
		if hex.EncodeToString(hash.Sum(nil)) != diffID.Hex {
			return fmt.Errorf("the image is damaged: its layer %s has other contents", diffID)
		}
	}
	return nil
}
