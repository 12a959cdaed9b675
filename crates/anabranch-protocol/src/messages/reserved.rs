//! The messages of the reserved key range, which Apache's schemas do not have.

pub use describe_redpanda_roles_request::DescribeRedpandaRolesRequest;
pub use describe_redpanda_roles_response::DescribeRedpandaRolesResponse;

pub mod describe_redpanda_roles_request {
    crate::message! {
        pub struct DescribeRedpandaRolesRequest [versions 0..=0, flexible 0] {
            /// Exact names. Null or empty asks for every role.
            role_name_filters: Option<Vec<RoleNameFilter>> [0.., null 0..],
        }
        pub struct RoleNameFilter {
            name: String [0..],
        }
    }
}

pub mod describe_redpanda_roles_response {
    use crate::ErrorCode;

    crate::message! {
        pub struct DescribeRedpandaRolesResponse [versions 0..=0, flexible 0] {
            throttle_time_ms: i32 [0..],
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
            roles: Vec<Role> [0..],
        }
        pub struct Role {
            name: String [0..],
            members: Vec<RoleMember> [0..],
        }
        pub struct RoleMember {
            /// 0 for a user, 1 for a group.
            member_type: i8 [0..],
            name: String [0..],
        }
    }
}
