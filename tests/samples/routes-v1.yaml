version: 1
GET /repos/:owner/:repo/pulls/:number:
  headers: {ETag: '"1"'}
  body: {number: 7, title: "Fix {{repo}}", draft: false}
POST /repos/:owner/:repo/issues:
  status: 201
  body: {number: 8}
  echo: [title, labels, owner]
GET /health:
  sequence:
    - status: 503
    - body: ok
