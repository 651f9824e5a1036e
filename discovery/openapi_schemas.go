package discovery

// The schemas use only keywords that mean the same in OpenAPI 3.0 and 3.1, and
// allow other members, since clients are to ignore those they do not know.

const problemSchema = `
X429Problem:
  description: A refusal, as an RFC 9457 problem.
  type: object
  required: [type, title, status, detail, retryAfterSeconds, limit, violated-policies, error]
  properties:
    type: {type: string}
    title: {type: string}
    status: {type: integer}
    detail: {type: string}
    retryAfterSeconds: {type: integer, minimum: 0, description: As in Retry-After.}
    limit: {type: string, description: 'The limit that refused, as in "100; window=60".'}
    violated-policies:
      description: The names of the limits that the request is over.
      type: array
      items: {type: string}
    error:
      type: object
      required: [code, message, request_id, retryable]
      properties:
        code: {type: string, description: As in X429-Error.}
        message: {type: string}
        request_id: {type: string}
        retryable: {type: boolean}
`

const offerSchemas = `
X429Offer:
  description: A refusal with a ticket for a later turn. A client may ignore the ticket and retry after the wait.
  allOf:
    - $ref: '#/components/schemas/X429Problem'
    - type: object
      required: [x429, issuer, resource, ticket, upgrades, redeem, reserved]
      properties:
        x429: {type: integer, description: The version of the protocol.}
        issuer: {type: string}
        resource: {type: string, description: The method and the path.}
        ticket: {$ref: '#/components/schemas/X429Ticket'}
        upgrades:
          type: array
          items: {$ref: '#/components/schemas/X429Upgrade'}
        redeem:
          description: Send the same request again, with the ticket as base64url JSON in this header.
          type: object
          required: [method, header]
          properties:
            method: {type: string}
            header: {type: string}
        reserved: {type: boolean, description: Whether a place is held for the ticket.}
X429Ticket:
  description: A signed turn for one request, between notBefore and notAfter.
  type: object
  required: [id, kid, issuer, resource, scope, class, bind, notBefore, notAfter, nonce, sig]
  properties:
    id: {type: string}
    kid: {type: string, description: The signing key in the discovery document.}
    issuer: {type: string}
    resource: {type: string}
    scope: {type: string}
    class: {type: string}
    bind:
      description: Who may present the ticket.
      type: object
      required: [type, value]
      properties:
        type: {type: string, enum: [client-key, caller]}
        value: {type: string}
    notBefore: {type: string, format: date-time}
    notAfter: {type: string, format: date-time}
    nonce: {type: string}
    sig: {type: string, description: The Ed25519 signature of the other members as RFC 8785 canonical JSON.}
X429Upgrade:
  description: An earlier turn at a price.
  type: object
  required: [class, notBeforeMs, price]
  properties:
    class: {type: string}
    notBeforeMs: {type: integer, minimum: 0, description: The wait in milliseconds with this upgrade.}
    price:
      type: object
      required: [amount, asset, rail]
      properties:
        amount: {type: string}
        asset: {type: string}
        rail: {type: string}
`
