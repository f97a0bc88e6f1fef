package egress

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"time"
)

// localhost is the one name that a program turns into an address without asking.
const localhost = "localhost"

// clockSkew is how far the machine that applies may be ahead of the one that runs the sandbox.
const clockSkew = 24 * time.Hour

func newAuthority() (certificate, key []byte, err error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Sandform sandbox " + rand.Text()[:8]}, NotBefore: time.Now().Add(-clockSkew), NotAfter: time.Now().AddDate(20, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	if certificate, err = x509.CreateCertificate(rand.Reader, template, template, private.Public(), private); err != nil {
		return nil, nil, err
	}
	key, err = x509.MarshalECPrivateKey(private)
	return certificate, key, err
}

// authority issues the certificates that the sandbox is shown for its credentials' hosts.
type authority struct {
	certificate *x509.Certificate
	key, leaf   crypto.Signer
	issued      *recent[string, *tls.Certificate]
}

func openAuthority(s Setup) (*authority, error) {
	certificate, certificateErr := x509.ParseCertificate(s.Authority)
	key, keyErr := x509.ParseECPrivateKey(s.Key)
	leaf, leafErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return &authority{certificate, key, leaf, newRecent[string, *tls.Certificate](256)}, errors.Join(certificateErr, keyErr, leafErr)
}

func (a *authority) issue(t target) (*tls.Certificate, error) {
	if known, found := a.issued.get(t.host()); found {
		return known, nil
	}
	template := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"Sandform"}}, NotBefore: time.Now().Add(-clockSkew), NotAfter: time.Now().AddDate(0, 1, 0),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if t.name != "" {
		template.DNSNames = []string{t.name}
	} else {
		template.IPAddresses = []net.IP{t.address.AsSlice()}
	}
	if t.address.IsLoopback() {
		template.DNSNames = []string{localhost}
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, a.certificate, a.leaf.Public(), a.key)
	if err != nil {
		return nil, err
	}
	certificate := &tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: a.leaf}
	a.issued.put(t.host(), certificate, 24*time.Hour)
	return certificate, nil
}
